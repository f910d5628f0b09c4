// What IPluginRegistry::loadLibrary looks for. The static library lacks it, so that a program can link several plugins.
#include <NvInferRuntime.h>

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C" __attribute__((visibility("default")))
#endif

extern "C" nvinfer1::IPluginCreatorInterface* @name@_creator();

EXPORTED void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

EXPORTED nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
    static nvinfer1::IPluginCreatorInterface* const creators[] = {@name@_creator()};
    // The caller is about to register it, and fails if it has already registered itself.
    getPluginRegistry()->deregisterCreator(*creators[0]);
    count = 1;
    return creators;
}
