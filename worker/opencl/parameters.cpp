#include "gpuherd/worker/opencl/parameters.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "gpuherd/common/fail.hpp"

namespace gpuherd::opencl {
namespace {

constexpr std::array kScalarTypes{"char", "uchar", "short", "ushort", "int",   "uint",
                                  "long", "ulong", "float", "half",   "double"};
constexpr std::array kVectorWidths{"", "2", "3", "4", "8", "16"};

// A kernel's required work-group size is a constant that the driver tells without a launch. These
// give one more than the positions of its type and its width, and than the logarithm of its
// alignment; or than the two digits of a size below 256. NVIDIA's compiler fails on a kernel
// without parameters.
constexpr const char* kTypeQuestions = R"(
#undef float
#undef double
#undef half
#define GPUHERD_IS(T, S) __builtin_types_compatible_p(T, S)
#define GPUHERD_WIDTH_OF(T, S) (GPUHERD_IS(T, S) + 2 * GPUHERD_IS(T, S##2) + 3 * GPUHERD_IS(T, S##3) \
  + 4 * GPUHERD_IS(T, S##4) + 5 * GPUHERD_IS(T, S##8) + 6 * GPUHERD_IS(T, S##16))
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define GPUHERD_DOUBLES(T) GPUHERD_WIDTH_OF(T, double)
#else
#define GPUHERD_DOUBLES(T) 0
#endif
#define GPUHERD_SUM(T, F) (F(1, GPUHERD_WIDTH_OF(T, char)) + F(2, GPUHERD_WIDTH_OF(T, uchar)) \
  + F(3, GPUHERD_WIDTH_OF(T, short)) + F(4, GPUHERD_WIDTH_OF(T, ushort)) + F(5, GPUHERD_WIDTH_OF(T, int)) \
  + F(6, GPUHERD_WIDTH_OF(T, uint)) + F(7, GPUHERD_WIDTH_OF(T, long)) + F(8, GPUHERD_WIDTH_OF(T, ulong)) \
  + F(9, GPUHERD_WIDTH_OF(T, float)) + F(10, GPUHERD_IS(T, half)) + F(11, GPUHERD_DOUBLES(T)))
#define GPUHERD_TYPE(gpuherd_n, gpuherd_w) ((gpuherd_w) ? gpuherd_n : 0)
#define GPUHERD_WIDTH(gpuherd_n, gpuherd_w) (gpuherd_w)
#define GPUHERD_ASK(gpuherd_name, T) __kernel __attribute__((reqd_work_group_size( \
  1 + GPUHERD_SUM(T, GPUHERD_TYPE), 1 + GPUHERD_SUM(T, GPUHERD_WIDTH), \
  1 + (__alignof__(T) > 1) + (__alignof__(T) > 2) + (__alignof__(T) > 4)))) void gpuherd_name(int gpuherd_n) {}
#define GPUHERD_ASK_SIZE(gpuherd_name, T) __kernel __attribute__((reqd_work_group_size( \
  1 + sizeof(T) % 16, 1 + sizeof(T) / 16 % 16, 1 + (sizeof(T) > 255)))) void gpuherd_name(int gpuherd_n) {}
)";

bool is_named_by_opencl(const std::string& type) {
  for (const std::string scalar : kScalarTypes) {
    for (const char* width : kVectorWidths) {
      if (type == scalar + width) return true;
    }
  }
  return type == "void" || type.ends_with("sampler_t") ||
         (type.find("image") != std::string::npos && type.ends_with("_t"));
}

// As a string that some drivers end with its null.
template <cl_kernel_arg_info Which>
std::string text_on(const cl::Kernel& kernel, cl_uint position) {
  const std::string text = kernel.getArgInfo<Which>(position);
  return text.substr(0, text.find('\0'));
}

}  // namespace

std::vector<CompiledParameter> parameters_of(const cl::Kernel& kernel, const cl::Device& device,
                                             const BuildWith& build_with) {
  std::vector<CompiledParameter> parameters;
  std::map<std::size_t, std::string> unknown;
  for (cl_uint i = 0; i < kernel.getInfo<CL_KERNEL_NUM_ARGS>(); ++i) {
    const auto space = kernel.getArgInfo<CL_KERNEL_ARG_ADDRESS_QUALIFIER>(i);
    std::string type = text_on<CL_KERNEL_ARG_TYPE_NAME>(kernel, i);
    const bool has_star = type.ends_with('*');
    if (has_star) type.pop_back();
    const bool is_known = is_named_by_opencl(type);
    CompiledParameter& parameter = parameters.emplace_back();
    parameter.name = text_on<CL_KERNEL_ARG_NAME>(kernel, i);
    parameter.type = type;
    parameter.is_pointer = has_star || (!is_known && space != CL_KERNEL_ARG_ADDRESS_PRIVATE);
    parameter.is_local = space == CL_KERNEL_ARG_ADDRESS_LOCAL;
    parameter.is_in_constant_memory = space == CL_KERNEL_ARG_ADDRESS_CONSTANT;
    parameter.is_const =
        parameter.is_in_constant_memory ||
        (kernel.getArgInfo<CL_KERNEL_ARG_TYPE_QUALIFIER>(i) & CL_KERNEL_ARG_TYPE_CONST) != 0;
    parameter.spelling = fmt::format("{}{}{}{}", parameter.is_local ? "local " : "",
                                     parameter.is_const ? "const " : "", type, has_star ? "*" : "");
    // A vector of three takes the room of four.
    if ((!is_known || type.ends_with('3')) && !parameter.is_local)
      unknown[i] =
          parameter.is_pointer && !has_star ? fmt::format("__typeof__(*({})0)", type) : type;
  }
  if (unknown.empty()) return parameters;

  std::string questions = kTypeQuestions;
  for (const auto& [i, type] : unknown)
    questions += fmt::format(
        "GPUHERD_ASK(gpuherd_type_{0}, {1})\nGPUHERD_ASK_SIZE(gpuherd_size_{0}, {1})\n", i, type);
  const cl::Program program = build_with(questions);
  const auto answer_to = [&](const char* question, std::size_t position) {
    cl_int result = CL_SUCCESS;
    const cl::Kernel answer(program, fmt::format("gpuherd_{}_{}", question, position).c_str(),
                            &result);
    check(result, "tell the types of the kernel's parameters");
    return answer.getWorkGroupInfo<CL_KERNEL_COMPILE_WORK_GROUP_SIZE>(device);
  };
  for (const auto& [i, type] : unknown) {
    const auto [low, high, beyond] = answer_to("size", i);
    if (beyond == 1) parameters[i].type_bytes = (16 * (high - 1)) + low - 1;
    const auto [scalar, width, alignment] = answer_to("type", i);
    if (scalar > 1)
      parameters[i].type = std::string(kScalarTypes.at(scalar - 2)) + kVectorWidths.at(width - 2);
    parameters[i].alignment = std::uint64_t{1} << (alignment - 1);
  }
  return parameters;
}

}  // namespace gpuherd::opencl
