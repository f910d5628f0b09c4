// The IPluginV3 around the kernel, and its creator. node.h has all that is particular to @name@.
#include <NvInferRuntime.h>

#include <cstdio>
#include <cstring>
#include <new>

#include "node.h"

namespace @name@_plugin {
namespace {

using namespace nvinfer1;

int32_t fail(const char* reason, const char* subject = "") {
    std::fprintf(stderr, "%s: %s%s\n", kName, reason, subject);
    return -1;
}

// Both are in the order of `Type`.
constexpr DataType kDataTypes[] = {DataType::kFLOAT, DataType::kHALF,  DataType::kBF16,
                                   DataType::kINT64, DataType::kINT32, DataType::kINT8};
constexpr PluginFieldType kFieldTypes[] = {
    PluginFieldType::kFLOAT32, PluginFieldType::kFLOAT16, PluginFieldType::kBF16, PluginFieldType::kINT64,
    PluginFieldType::kINT32,   PluginFieldType::kINT8,    PluginFieldType::kCHAR};

// The first form whose first `count` tensors have the types that `typeOf` gives, or -1.
template <class TypeOf>
int formOf(int count, TypeOf typeOf) {
    for (int form = 0; form < int(std::size(kForms)); ++form) {
        int same = 0;
        while (same < count && kDataTypes[int(kForms[form][same])] == typeOf(same)) ++same;
        if (same == count) return form;
    }
    return -1;
}

Shape shapeOf(const Dims& dims) {
    Shape shape{dims.nbDims};
    std::copy_n(dims.d, dims.nbDims, shape.at);
    return shape;
}

// A size while the engine is built: a number, or an expression of the builder's.
struct Symbolic {
    int64_t value = 0;
    IExprBuilder* builder = nullptr;
    const IDimensionExpr* expression = nullptr;

    Symbolic(int64_t number = 0) : value(number) {}
    Symbolic(IExprBuilder& owner, const IDimensionExpr* own) : builder(&owner), expression(own) {}
    const IDimensionExpr* in(IExprBuilder& owner) const { return builder ? expression : owner.constant(value); }

    static Symbolic apply(DimensionOperation op, Symbolic a, Symbolic b, int64_t ofNumbers) {
        IExprBuilder* owner = a.builder ? a.builder : b.builder;
        return owner ? Symbolic(*owner, owner->operation(op, *a.in(*owner), *b.in(*owner))) : Symbolic(ofNumbers);
    }
    using Op = DimensionOperation;
    friend Symbolic operator+(Symbolic a, Symbolic b) { return apply(Op::kSUM, a, b, a.value + b.value); }
    friend Symbolic operator-(Symbolic a, Symbolic b) { return apply(Op::kSUB, a, b, a.value - b.value); }
    friend Symbolic operator*(Symbolic a, Symbolic b) { return apply(Op::kPROD, a, b, a.value * b.value); }
    friend Symbolic smaller(Symbolic a, Symbolic b) { return apply(Op::kMIN, a, b, std::min(a.value, b.value)); }
    friend Symbolic larger(Symbolic a, Symbolic b) { return apply(Op::kMAX, a, b, std::max(a.value, b.value)); }
    friend Symbolic floorDiv(Symbolic a, Symbolic b) {
        return apply(Op::kFLOOR_DIV, a, b, @name@_plugin::floorDiv(a.value, b.value));
    }
};

// Stores a field's numbers as `To`. An integer must keep its value, since the ONNX parser may pass any width.
template <class To, class From>
bool convert(const PluginField& field, void* target) {
    for (int i = 0; i < field.length; ++i) {
        const From value = static_cast<const From*>(field.data)[i];
        if (std::is_integral_v<To> && (!std::is_integral_v<From> || From(To(value)) != value)) return false;
        static_cast<To*>(target)[i] = To(value);
    }
    return true;
}

template <class To>
bool readNumbers(const PluginField& field, void* target) {
    switch (field.type) {
        case PluginFieldType::kFLOAT32: return convert<To, float>(field, target);
        case PluginFieldType::kFLOAT64: return convert<To, double>(field, target);
        case PluginFieldType::kINT32: return convert<To, int32_t>(field, target);
        case PluginFieldType::kINT64: return convert<To, int64_t>(field, target);
        default: return false;
    }
}

// Returns why a field can't be taken, or null.
const char* read(const PluginField& field, Fields& fields) {
    const auto isIt = [&](const FieldInfo& info) { return std::strcmp(info.name, field.name) == 0; };
    const auto info = std::find_if(kFields.begin(), kFields.end(), isIt);
    if (info == kFields.end()) return "there is no field ";
    if (!field.data) return nullptr;  // the ONNX parser's way to leave one out
    const char* const fixed = "the kernel was compiled for the default value of the field ";
    char* const target = reinterpret_cast<char*>(&fields) + info->offset;
    if (info->type == Type::Char) {  // with its closing zero, or without
        const bool fits = field.length == info->length || field.length == info->length - 1;
        return field.type == PluginFieldType::kCHAR && fits && !std::memcmp(target, field.data, field.length) ? nullptr : fixed;
    }
    if (field.length != info->length) return "wrong number of values for the field ";
    const Fields before = fields;
    const bool isRead = info->type == Type::Float32 ? readNumbers<float>(field, target)
                        : info->type == Type::Int32 ? readNumbers<int32_t>(field, target)
                                                    : readNumbers<int64_t>(field, target);
    if (!isRead) return "wrong type or range for the field ";
    const size_t bytes = info->length * (info->type == Type::Int64 ? 8 : 4);
    const bool differs = std::memcmp(target, reinterpret_cast<const char*>(&before) + info->offset, bytes);
    return info->fixed && differs ? fixed : nullptr;
}

// The fields as TensorRT lists them: pointing into `values`, or with null, as names alone.
struct FieldList {
    std::array<PluginField, kFields.size()> items;
    PluginFieldCollection collection;

    explicit FieldList(const Fields* values) {
        for (size_t i = 0; i < kFields.size(); ++i) {
            const char* data = values ? reinterpret_cast<const char*>(values) + kFields[i].offset : nullptr;
            items[i] = PluginField(kFields[i].name, data, kFieldTypes[int(kFields[i].type)], kFields[i].length);
        }
        collection.nbFields = int32_t(items.size());
        collection.fields = items.data();
    }
    FieldList(const FieldList&) = delete;
};

class Plugin final : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
public:
    explicit Plugin(const Fields& fields) : fields_(fields), list_(&fields_) {}

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }
    IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(fields_); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
    const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &list_.collection; }
    const char* getPluginName() const noexcept override { return kName; }
    const char* getPluginVersion() const noexcept override { return kVersion; }
    const char* getPluginNamespace() const noexcept override { return kNamespace; }
    int32_t getNbOutputs() const noexcept override { return kOutputs; }

    int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs, int32_t count) const noexcept override {
        const int form = count == kInputs ? formOf(kInputs, [&](int i) { return inputs[i]; }) : -1;
        if (form < 0) return fail("it has no kernel for inputs of this number or these types");
        for (int i = 0; i < kOutputs; ++i) outputs[i] = kDataTypes[int(kForms[form][kInputs + i])];
        return 0;
    }

    int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t, DimsExprs* outputs,
                            int32_t, IExprBuilder& builder) noexcept override {
        if (count != kInputs) return fail("wrong number of inputs");
        ShapeOf<Symbolic> in[kInputs];
        for (int i = 0; i < kInputs; ++i) {
            in[i].rank = inputs[i].nbDims;
            if (kRanks[i] >= 0 && in[i].rank != kRanks[i]) return fail("an input has the wrong number of axes");
            for (int axis = 0; axis < in[i].rank; ++axis) in[i].at[axis] = {builder, inputs[i].d[axis]};
        }
        const auto out = outputShapes(in, fields_);
        for (int i = 0; i < kOutputs; ++i) {
            outputs[i].nbDims = out[i].rank;
            for (int axis = 0; axis < out[i].rank; ++axis) outputs[i].d[axis] = out[i][axis].in(builder);
        }
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* all, int32_t count,
                                   int32_t) noexcept override {
        return count == kInputs && all[position].desc.format == TensorFormat::kLINEAR &&
               formOf(position + 1, [&](int i) { return all[i].desc.type; }) >= 0;
    }

    size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t, const DynamicPluginTensorDesc*,
                            int32_t) const noexcept override {
        const int form = formOf(kInputs, [&](int i) { return inputs[i].desc.type; });
        int64_t most = 0;
        for (auto corner : {&DynamicPluginTensorDesc::min, &DynamicPluginTensorDesc::opt, &DynamicPluginTensorDesc::max}) {
            Shape in[kInputs];
            for (int i = 0; i < kInputs; ++i) in[i] = shapeOf(inputs[i].*corner);
            most = std::max(most, workspaceSize(form, in, fields_));
        }
        return most;
    }

    // `enqueue` learns all that it needs from its own arguments.
    int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                            int32_t) noexcept override {
        return 0;
    }
    int32_t onShapeChange(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) noexcept override {
        return 0;
    }

    int32_t enqueue(const PluginTensorDesc* inputDesc, const PluginTensorDesc* outputDesc, const void* const* inputs,
                    void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
        const auto typeOf = [&](int i) { return i < kInputs ? inputDesc[i].type : outputDesc[i - kInputs].type; };
        const int form = formOf(kInputs + kOutputs, typeOf);
        if (form < 0) return fail("it has no kernel for these types");
        Shape in[kInputs];
        for (int i = 0; i < kInputs; ++i) in[i] = shapeOf(inputDesc[i].dims);
        const char* reason = refusal(form, in, fields_);
        const auto out = outputShapes(in, fields_);
        for (int i = 0; !reason && i < kOutputs; ++i) {
            const Dims& dims = outputDesc[i].dims;
            if (!std::equal(dims.d, dims.d + dims.nbDims, out[i].at, out[i].at + out[i].rank))
                reason = "an output has another shape than the kernel writes";
        }
        if (!reason && std::any_of(out.begin(), out.end(), [](const Shape& shape) { return shape.count() > 0; }))
            reason = run({form, in, inputs, outputs, workspace, stream}, fields_);
        return reason ? fail(reason) : 0;
    }

private:
    const Fields fields_;
    const FieldList list_;
};

class Creator final : public IPluginCreatorV3One {
public:
    IPluginV3* createPlugin(const char*, const PluginFieldCollection* given, TensorRTPhase) noexcept override {
        Fields fields;
        for (int i = 0; given && i < given->nbFields; ++i) {
            if (const char* reason = read(given->fields[i], fields)) {
                fail(reason, given->fields[i].name);
                return nullptr;
            }
        }
        return new (std::nothrow) Plugin(fields);
    }
    const PluginFieldCollection* getFieldNames() noexcept override { return &names_.collection; }
    const char* getPluginName() const noexcept override { return kName; }
    const char* getPluginVersion() const noexcept override { return kVersion; }
    const char* getPluginNamespace() const noexcept override { return kNamespace; }

private:
    const FieldList names_{nullptr};
};

Creator creator;
// As the library loads. REGISTER_TENSORRT_PLUGIN does the same, but only in the empty namespace.
[[maybe_unused]] const bool registered = getPluginRegistry()->registerCreator(creator, kNamespace);

}  // namespace
}  // namespace @name@_plugin

extern "C" nvinfer1::IPluginCreatorInterface* @name@_creator() { return &@name@_plugin::creator; }
