cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES "@architectures@" CACHE STRING "The GPUs to compile for. Later ones compile the last one's PTX")
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(@name@ LANGUAGES CXX CUDA)
find_package(CUDAToolkit REQUIRED)

set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "A folder with TensorRT's include and lib. Empty for the system's")
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES include REQUIRED)
find_library(TENSORRT_LIBRARY NAMES_PER_DIR
             NAMES nvinfer nvinfer_11 nvinfer_10 libnvinfer.so.11 libnvinfer.so.10
                   libnvinfer_lean.so.11 libnvinfer_lean.so.10
             HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES lib lib64 REQUIRED)

add_library(@name@_objects OBJECT plugin.cpp node.cu)
add_library(@name@ SHARED exports.cpp $<TARGET_OBJECTS:@name@_objects>)
add_library(@name@_static STATIC $<TARGET_OBJECTS:@name@_objects>)
foreach(target @name@_objects @name@ @name@_static)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 17 CUDA_STANDARD 17 POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${target} SYSTEM PUBLIC "${TENSORRT_INCLUDE_DIR}")
  target_link_libraries(${target} PUBLIC "${TENSORRT_LIBRARY}" CUDA::cudart_static)
endforeach()
target_compile_options(@name@_objects PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)

# A linker leaves out what nothing refers to, and with it the plugin's registration.
if(MSVC)
  target_link_options(@name@_static INTERFACE /INCLUDE:@name@_creator)
else()
  set_target_properties(@name@_static PROPERTIES OUTPUT_NAME @name@)
  target_link_options(@name@_static INTERFACE LINKER:--undefined=@name@_creator)
endif()
