#include "gpuherd/model/jobs/launch.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/call_checks.hpp"

namespace gpuherd {

std::uint64_t Launch::rows_of_work() const {
  if (!steps) return rows();
  return steps->repeat * std::min<std::uint64_t>(steps->widest_call().rows(), UINT32_MAX);
}

bool Launch::is_plain() const {
  const auto is_plain_argument = [](const BoundArgument& argument) {
    if (const auto* scalar = std::get_if<Scalar>(&argument))
      return scalar->wide.empty() && scalar->dtype <= Dtype::float64;
    const auto* array = std::get_if<BoundArray>(&argument);
    return array != nullptr && array->role <= Role::whole && array->use == ArrayUse{} &&
           !array->may_be_read && array->dtype <= Dtype::float64;
  };
  return !verify && !steps && geometry == Geometry{} && constants.empty() &&
         std::ranges::all_of(arguments, is_plain_argument);
}

void complete_launch(Launch& launch) {
  if (launch.steps) {
    launch.kernel.clear();
    launch.geometry = {};
    return complete_steps(*launch.steps, launch.arguments);
  }
  complete_call(launch);
  if (std::ranges::any_of(launch.arguments, is_step_number))
    fail(R"("{{step}}" is for a kernel among "steps")");
}

std::string warning_on_reduction(const BoundArray& array, const std::string& name, Bytes values) {
  const Reduction op = array.use.op;
  if (op == Reduction::sum || array.use.start || kind_of(array.dtype) != 'f') return "";
  const std::uint64_t untouched = count_of(identity_of(array.dtype, op), values);
  if (untouched == 0) return "";
  return fmt::format(
      R"({} has {} still at {}, where a "{}" starts. If the kernel expects another value there, )"
      R"(as one that compares the bits of floats does, give the array a "start")",
      name, counted(untouched, "element"), op == Reduction::min ? "infinity" : "minus infinity",
      name_of(op));
}

void add_to_totals(const KernelCall& call, Totals& totals, Totals more) {
  if (totals.empty()) {
    totals = std::move(more);
    return;
  }
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role != Role::reduce) return;
    if (more.size() != totals.size() || more[i].size() != totals[i].size())
      fail("a tile's reductions are damaged");
    combine(array.dtype, array.use.op, writable_bytes_of(totals[i]), bytes_of(more[i]));
  });
}

}  // namespace gpuherd
