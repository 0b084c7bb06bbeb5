#include "gpuherd/worker/reduction_probe.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/launch.hpp"
#include "gpuherd/worker/verification.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kMostProbedBytes = 64 * kMiB;

Totals totals_of(Mover& mover, Stage& stage, ProbedCall& probed, Interval rows) {
  const KernelCall& call = probed.call;
  Totals totals(call.arguments.size());
  stage.set_up(call, rows, Stage::Guards::narrow, probed.arguments);
  mover.complete([&] {
    stage.fill(mover, call, rows, probed.load);
    mover.stream().launch(probed.kernel, probed.arguments, call.geometry, rows);
    stage.check_guards(mover, call);
    call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (array.role == Role::reduce) mover.fetch(stage[i].ranges(), totals[i]);
    });
  });
  return totals;
}

}  // namespace

void probe_reductions(Mover& mover, Stage& stage, ProbedCall probed, Interval rows,
                      std::uint64_t block) {
  const KernelCall& call = probed.call;
  const Interval both = rows.within({rows.begin, rows.begin + (2 * block)});
  if (!call.has(Role::reduce) || both.size() <= block ||
      both.size() * call.row_bytes() > kMostProbedBytes)
    return;
  const Totals first = totals_of(mover, stage, probed, {both.begin, both.begin + block});
  const Totals second = totals_of(mover, stage, probed, {both.begin + block, both.end});
  const Totals together = totals_of(mover, stage, probed, both);
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    const auto fits = [&](Reduction op, double tolerance) {
      std::string combined = first[i];
      combine(array.dtype, op, writable_bytes_of(combined), bytes_of(second[i]));
      return !first_difference(array.dtype, bytes_of(combined), bytes_of(together[i]), tolerance);
    };
    if (array.role != Role::reduce) return;
    const double tolerance =
        is_rounded(array) ? tolerance_of(array.dtype, bytes_of(together[i])) : 0;
    if (fits(array.use.op, tolerance)) return;
    // Floats that cancel may be off by more than any tolerance.
    if (is_rounded(array) && !fits(Reduction::max, 0) && !fits(Reduction::min, 0)) return;
    fail(R"(the "op" of {} is "{}", but what two blocks leave in it together is not the {} of )"
         R"(what each leaves alone. Give the "op" that the kernel uses, or use "split": false)",
         argument_name(i), name_of(array.use.op), name_of(array.use.op));
  });
}

}  // namespace gpuherd
