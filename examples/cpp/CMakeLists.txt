cmake_minimum_required(VERSION 3.18)
project(run_plan LANGUAGES CXX)
find_package(CUDAToolkit 12.3 REQUIRED)

set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}" CACHE PATH "A folder with the include and lib of TensorRT or TensorRT-RTX")
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES include REQUIRED)
find_library(TENSORRT_LIBRARY NAMES_PER_DIR
             NAMES tensorrt_rtx nvinfer nvinfer_11 nvinfer_10 libtensorrt_rtx.so.1 libnvinfer.so.11 libnvinfer.so.10
                   libnvinfer_lean.so.11 libnvinfer_lean.so.10
             HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES lib lib64 REQUIRED)

add_executable(run_plan main.cpp)
target_compile_features(run_plan PRIVATE cxx_std_17)
target_include_directories(run_plan SYSTEM PRIVATE "${TENSORRT_INCLUDE_DIR}")
target_link_libraries(run_plan PRIVATE "${TENSORRT_LIBRARY}" CUDA::cudart_static)
