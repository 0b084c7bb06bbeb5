#include "gpuherd/worker/opencl/fused_source.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd::opencl {
namespace {

constexpr const char* kIdsOfOneJob = R"(
#define GPUHERD_ID __attribute__((always_inline)) size_t
GPUHERD_ID gpuherd_job(void) { return get_global_id(1); }
GPUHERD_ID gpuherd_group_id(uint d) { return d == 1 ? 0 : get_group_id(d); }
GPUHERD_ID gpuherd_num_groups(uint d) { return d == 1 ? 1 : get_num_groups(d); }
GPUHERD_ID gpuherd_global_id(uint d) { return d == 1 ? 0 : get_global_id(d); }
GPUHERD_ID gpuherd_global_size(uint d) { return d == 1 ? 1 : get_global_size(d); }
#define get_group_id gpuherd_group_id
#define get_num_groups gpuherd_num_groups
#define get_global_id gpuherd_global_id
#define get_global_size gpuherd_global_size
#define get_global_linear_id() get_global_id(0)
#line 1
)";

constexpr const char* kCaller = R"(
__kernel void {0}(__global const ulong* gpuherd_table, __global char* gpuherd_arrays) {{
  __global const ulong* gpuherd_words = gpuherd_table + {1} * gpuherd_job();
  {2}({3});
}}
)";

}  // namespace

std::string fused(const std::string& source, const std::string& entry,
                  const std::vector<CompiledParameter>& parameters) {
  std::vector<std::string> arguments;
  for (const CompiledParameter& parameter : parameters) {
    const std::size_t i = arguments.size();
    arguments.push_back(
        parameter.is_pointer
            ? fmt::format("(__global void*)(gpuherd_arrays + gpuherd_words[{}])", i)
            : fmt::format("*(__global const {}*)(gpuherd_words + {})", parameter.type, i));
  }
  return kIdsOfOneJob + source +
         fmt::format(kCaller, kFusedEntry, parameters.size(), entry, join(arguments, ", "));
}

}  // namespace gpuherd::opencl
