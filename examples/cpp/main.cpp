// Runs a plain plan on one picture in a CUDA graph, and prints a classifier's or a --plain detector's results.
//
//     run_plan MODEL.plan PICTURE
//
// PICTURE is a binary PPM for a plan with --uint8. For any other it holds the bytes of the float32 input.
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <memory>
#include <numeric>
#include <regex>
#include <stdexcept>
#include <string>
#include <vector>

#if CUDART_VERSION < 13000  // there, the calls that know an edge's type have a suffix
#define cudaGraphGetEdges cudaGraphGetEdges_v2
#define cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#endif

using namespace nvinfer1;

void require(bool holds, const std::string& problem) {
    if (!holds) throw std::runtime_error(problem);
}

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

struct Logger : ILogger {
    void log(Severity severity, const char* text) noexcept override {
        if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", text);
    }
} logger;

std::string readFile(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    require(bool(file), "can't read " + path);
    return {std::istreambuf_iterator<char>(file), {}};
}

// Takes the header off a PPM, and returns the shape of its pixels.
Dims takePpmHeader(std::string& picture) {
    const std::string gap = R"((?:\s|#[^\n]*\n)+)", start = picture.substr(0, 512);
    std::smatch found;
    const bool isPpm = std::regex_search(start, found, std::regex("^P6" + gap + "(\\d+)" + gap + "(\\d+)" + gap + "255\\s"));
    require(isPpm, "a plan that takes uint8 needs a binary PPM with 8 bits for each colour");
    picture.erase(0, found.length());
    return {4, {1, std::stoll(found[2]), std::stoll(found[1]), 3}};
}

// The narrowest of the plan's profiles that holds this shape. RTX's kernels for one size are faster than a range's.
int profileFor(const ICudaEngine& engine, const char* input, const Dims& shape) {
    std::map<int64_t, int> byWidth;
    for (int profile = 0; profile < engine.getNbOptimizationProfiles(); ++profile) {
        const Dims low = engine.getProfileShape(input, profile, OptProfileSelector::kMIN);
        const Dims high = engine.getProfileShape(input, profile, OptProfileSelector::kMAX);
        bool holds = low.nbDims == shape.nbDims;
        int64_t width = 0;
        for (int i = 0; holds && i < shape.nbDims; ++i) {
            holds = low.d[i] <= shape.d[i] && shape.d[i] <= high.d[i];
            width += high.d[i] - low.d[i];
        }
        if (holds) byWidth.emplace(width, profile);
    }
    require(!byWidth.empty(), "the plan takes no single picture of this size; see `python -m trtdsl inspect`");
    return byWidth.begin()->second;
}

// From Hopper on, TensorRT-RTX starts a kernel while the one before it still runs, and some of its kernels then read
// a residual that isn't written yet. Plain edges make each kernel wait.
void keepKernelsInOrder(cudaGraph_t graph) {
    size_t count = 0;
    check(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &count));
    std::vector<cudaGraphNode_t> from(count), to(count);
    std::vector<cudaGraphEdgeData> edges(count);
    if (count) check(cudaGraphGetEdges(graph, from.data(), to.data(), edges.data(), &count));
    for (size_t i = 0; i < count; ++i) {
        if (edges[i].type == cudaGraphDependencyTypeDefault) continue;
        check(cudaGraphRemoveDependencies(graph, &from[i], &to[i], &edges[i], 1));
        check(cudaGraphAddDependencies(graph, &from[i], &to[i], nullptr, 1));
    }
}

struct Tensor {
    DataType type;
    size_t count;
    void* device;

    template <class Element>
    std::vector<Element> read(DataType expected) const {
        require(type == expected, "an output has another type than the zoo gives it");
        std::vector<Element> values(count);
        check(cudaMemcpy(values.data(), device, count * sizeof(Element), cudaMemcpyDeviceToHost));
        return values;
    }
};

void printDetections(const std::map<std::string, Tensor>& outputs) {
    const auto boxes = outputs.at("boxes").read<float>(DataType::kFLOAT);
    const auto scores = outputs.at("scores").read<float>(DataType::kFLOAT);
    const auto classes = outputs.at("classes").read<int32_t>(DataType::kINT32);
    const size_t count = outputs.at("count").read<int32_t>(DataType::kINT32)[0], width = boxes.size() / scores.size();
    for (size_t i = 0; i < count; ++i) {
        std::printf("class %d  score %.6f  box", classes[i], scores[i]);
        for (size_t k = 0; k < width; ++k) std::printf(" %.3f", boxes[i * width + k]);
        std::printf("\n");
    }
    if (outputs.count("complete") && !outputs.at("complete").read<char>(DataType::kBOOL)[0])
        std::fprintf(stderr, "There were more candidates than the plan looks at, so the weakest objects are missing\n");
}

void printBestClasses(const Tensor& output) {
    const auto logits = output.read<float>(DataType::kFLOAT);
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return logits[a] > logits[b]; });
    order.resize(std::min<size_t>(order.size(), 5));
    for (int index : order) std::printf("class %d  logit %.6f\n", index, logits[index]);
}

int main(int argc, char** argv) try {
    require(argc == 3, "usage: run_plan MODEL.plan PICTURE");
    const std::string plan = readFile(argv[1]);
    std::string picture = readFile(argv[2]);
    require(plan.rfind("PK", 0) != 0, "this engine is a bundle, which only Python runs; use --plain, and no --kernels");
    const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
    const std::unique_ptr<ICudaEngine> engine(runtime ? runtime->deserializeCudaEngine(plan.data(), plan.size()) : nullptr);
    require(bool(engine), "the plan doesn't load; it needs a GPU, and the release of TensorRT that built it");

    const char* input = engine->getIOTensorName(0);
    const bool takesPixels = engine->getTensorDataType(input) == DataType::kUINT8;
    require(takesPixels || engine->getTensorDataType(input) == DataType::kFLOAT, "the input must be uint8 or float32");
    Dims shape = takesPixels ? takePpmHeader(picture) : engine->getTensorShape(input);
    shape.d[0] = 1;

#ifdef TRT_MAJOR_RTX  // it would otherwise swap in other kernels, which the build's check hasn't seen
    const std::unique_ptr<IRuntimeConfig> config(engine->createRuntimeConfig());
    config->setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy::kNONE);
    const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext(config.get()));
#else
    const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
#endif
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    require(context && context->setOptimizationProfileAsync(profileFor(*engine, input, shape), stream) &&
                context->setInputShape(input, shape), "the plan can't be set up");

    std::map<std::string, Tensor> outputs;
    for (int i = 0; i < engine->getNbIOTensors(); ++i) {
        const char* name = engine->getIOTensorName(i);
        require(!i || engine->getTensorIOMode(name) == TensorIOMode::kOUTPUT, "the plan must have one input");
        const Dims dims = context->getTensorShape(name);
        const size_t count = std::accumulate(dims.d, dims.d + dims.nbDims, size_t(1), std::multiplies<>());
        Tensor tensor{engine->getTensorDataType(name), count, nullptr};
        check(cudaMalloc(&tensor.device, count * sizeof(int64_t)));  // room for any type
        require(context->setTensorAddress(name, tensor.device), "the plan can't be set up");
        if (i) {
            outputs[name] = tensor;
            continue;
        }
        const size_t bytes = count * (takesPixels ? 1 : sizeof(float));
        require(picture.size() == bytes, "the input takes " + std::to_string(bytes) + " bytes, but the picture has " +
                                             std::to_string(picture.size()));
        check(cudaMemcpyAsync(tensor.device, picture.data(), bytes, cudaMemcpyHostToDevice, stream));
    }

    // TensorRT must run once before a capture. Its kernels aren't in order then, so that result isn't used.
    require(context->enqueueV3(stream), "the plan doesn't run");
    cudaGraph_t graph;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    const bool captured = context->enqueueV3(stream);
    require(cudaStreamEndCapture(stream, &graph) == cudaSuccess && captured, "the plan can't run in a CUDA graph");
    keepKernelsInOrder(graph);
    cudaGraphExec_t runnable;
    check(cudaGraphInstantiate(&runnable, graph, 0));

    // A server would copy each picture into the input's memory, and launch the same graph again.
    check(cudaGraphLaunch(runnable, stream));
    check(cudaStreamSynchronize(stream));
    const bool detects = outputs.count("count") && outputs.count("boxes");
    require(detects || outputs.size() == 1, "the plan is neither a classifier nor a detector of the zoo's");
    detects ? printDetections(outputs) : printBestClasses(outputs.begin()->second);
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
