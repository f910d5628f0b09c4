// What @name@ takes and gives.
#pragma once

#include <array>

#include "@shapes_header@"

namespace @name@_plugin {

constexpr char kName[] = "@name@", kVersion[] = "@version@", kNamespace[] = "@namespace@";
constexpr int kInputs = @input_count@, kOutputs = @output_count@;

// The types of the inputs and then the outputs, for each form of the kernel.
constexpr Type kForms[][kInputs + kOutputs] = {
@forms@
};

// The rank of each input, or -1 for any.
constexpr int kRanks[kInputs] = {@ranks@};

// The plugin's fields, with their defaults.
struct Fields {
@members@
};

constexpr std::array<FieldInfo, @field_count@> kFields = {{
@field_table@
}};

template <class Size>
std::array<ShapeOf<Size>, kOutputs> outputShapes(const ShapeOf<Size>* in, const Fields& fields) {
    std::array<ShapeOf<Size>, kOutputs> out;
@output_shapes@
    return out;
}

// Why it can't run on inputs of these shapes, or null.
const char* refusal(int form, const Shape* in, const Fields& fields);

int64_t workspaceSize(int form, const Shape* in, const Fields& fields);

// Enqueues the kernel. Returns why that failed, or null.
const char* run(const Call& call, const Fields& fields);

}  // namespace @name@_plugin
