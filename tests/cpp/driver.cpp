// Makes the calls on a plugin that TensorRT would, on its real registry, and prints what comes back.
//
//     driver dlopen|loadLibrary|linked LIBRARY NAME VERSION NAMESPACE [run] < job
//
// The job's lines are `field NAME TYPE COUNT FILE`, `in TYPE FILE RANK SIZES...` and `out BYTES FILE RANK SIZES...`.
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <deque>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

using namespace nvinfer1;

#define EXPECT(condition) \
    if (!(condition)) return std::cout << "failed " #condition << std::endl, 0

std::string contents(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

int main(int argc, char** argv) {
    const std::string how = argv[1];
    if (how == "dlopen") EXPECT(dlopen(argv[2], RTLD_NOW));
    if (how == "loadLibrary") EXPECT(getPluginRegistry()->loadLibrary(argv[2]));
    auto* creator = static_cast<IPluginCreatorV3One*>(getPluginRegistry()->getCreator(argv[3], argv[4], argv[5]));
    EXPECT(creator);

    std::deque<std::string> kept;
    std::vector<PluginField> fields;
    std::vector<DynamicPluginTensorDesc> tensors;
    std::vector<std::string> files;
    std::vector<size_t> outputBytes;
    for (std::string word, file; std::cin >> word;) {
        size_t number;
        if (word == "field") {
            int count;
            std::cin >> word >> number >> count >> file;
            const char* name = kept.emplace_back(word).c_str();
            fields.emplace_back(name, kept.emplace_back(contents(file)).data(), PluginFieldType(number), count);
            continue;
        }
        Dims dims;
        std::cin >> number >> file >> dims.nbDims;
        for (int i = 0; i < dims.nbDims; ++i) std::cin >> dims.d[i];
        auto& tensor = tensors.emplace_back();
        tensor.min = tensor.opt = tensor.max = tensor.desc.dims = dims;
        tensor.desc.type = DataType(number), tensor.desc.format = TensorFormat::kLINEAR;
        files.push_back(file);
        if (word == "out") outputBytes.push_back(number);
    }
    const int outputs = outputBytes.size(), inputs = tensors.size() - outputs;

    const PluginFieldCollection given{int(fields.size()), fields.data()};
    std::unique_ptr<IPluginV3> first(creator->createPlugin("layer", &given, TensorRTPhase::kBUILD));
    EXPECT(first);
    std::unique_ptr<IPluginV3> plugin(first->clone());
    first.reset();
    auto* build = static_cast<IPluginV3OneBuild*>(plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
    EXPECT(build->getNbOutputs() == outputs);
    std::vector<DataType> types;
    for (auto& tensor : tensors) types.push_back(tensor.desc.type);
    EXPECT(build->getOutputDataTypes(&types[inputs], outputs, types.data(), inputs) == 0);
    for (int i = inputs; i < inputs + outputs; ++i) std::cout << "type " << int(tensors[i].desc.type = types[i]) << "\n";
    for (int i = 0; i < inputs + outputs; ++i) EXPECT(build->supportsFormatCombination(i, tensors.data(), inputs, outputs));
    EXPECT(build->configurePlugin(tensors.data(), inputs, &tensors[inputs], outputs) == 0);
    const size_t workspaceBytes = build->getWorkspaceSize(tensors.data(), inputs, &tensors[inputs], outputs);
    std::cout << "workspace " << workspaceBytes << "\n";

    // As when a plan is loaded, all that the next plugin knows is the serialized fields.
    const auto runtimeOf = [](IPluginV3& own) {
        return static_cast<IPluginV3OneRuntime*>(own.getCapabilityInterface(PluginCapabilityType::kRUNTIME));
    };
    plugin.reset(creator->createPlugin("layer", runtimeOf(*plugin)->getFieldsToSerialize(), TensorRTPhase::kRUNTIME));
    EXPECT(plugin);
    plugin.reset(runtimeOf(*plugin)->attachToContext(nullptr));
    if (argc < 7) return 0;

    std::vector<PluginTensorDesc> descs;
    std::vector<void*> memory(tensors.size());
    for (int i = 0; i < inputs + outputs; ++i) {
        const std::string bytes = i < inputs ? contents(files[i]) : std::string(outputBytes[i - inputs], '\x55');
        descs.push_back(tensors[i].desc);
        EXPECT(!cudaMalloc(&memory[i], bytes.size()));
        EXPECT(!cudaMemcpy(memory[i], bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
    }
    void* workspace;
    cudaStream_t stream;
    EXPECT(!cudaMalloc(&workspace, workspaceBytes) && !cudaStreamCreate(&stream));
    auto* runtime = runtimeOf(*plugin);
    EXPECT(runtime->onShapeChange(descs.data(), inputs, &descs[inputs], outputs) == 0);
    EXPECT(runtime->enqueue(descs.data(), &descs[inputs], memory.data(), &memory[inputs], workspace, stream) == 0);
    EXPECT(!cudaStreamSynchronize(stream));
    for (int i = 0; i < outputs; ++i) {
        std::string bytes(outputBytes[i], 0);
        EXPECT(!cudaMemcpy(bytes.data(), memory[inputs + i], bytes.size(), cudaMemcpyDeviceToHost));
        std::ofstream(files[inputs + i], std::ios::binary) << bytes;
    }
}
