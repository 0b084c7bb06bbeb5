#include "gpuherd/worker/steps/steps_run.hpp"

#include <bit>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/reach_probe.hpp"
#include "gpuherd/worker/reduction_probe.hpp"

namespace gpuherd {

namespace {

double seconds_for(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

StepsRun::StepsRun(StepsTools& tools, const StepsJob& job,
                   KernelLibrary::Found StepsJob::Kernels::* kernels, Team& team, Shares shares)
    : tools_(tools),
      job_(job),
      kernels_(kernels),
      team_(team),
      division_(Division::of(job.list(), job.order.launch.arguments, std::move(shares))),
      arrays_(tools, job, team, division_) {
  for (const Step& step : job.list().steps) {
    const auto* call = std::get_if<KernelCall>(&step);
    arguments_.push_back(call != nullptr ? arguments_without_arrays(*call)
                                         : std::vector<KernelArgument>());
  }
  for (const StepsJob::Kernels& each : job.kernels) {
    if (const auto& kernel = (each.*kernels).kernel) tools.kernels.stream().restart(*kernel);
  }
  if (team.is_alone()) return;
  if (!tools.outbox) tools.outbox = tools.backend.allocate(Courier::kOutboxBytes, 0);
  Mover& mover = tools.backend.has_flat_memory() ? tools.exchanges : tools.kernels;
  courier_.emplace(tools.backend, team, mover, *tools.outbox, job.order.team.may_copy_directly);
  summary_.direct = courier_->is_direct();
}

std::vector<std::string> StepsRun::warnings() const {
  const StepList& list = job_.list();
  std::vector<std::string> warnings;
  if (list.until && !summary_.reached_until) {
    warnings.push_back(fmt::format("\"{}\" was not yet below {} after {}",
                                   list.names[list.until->array], list.until->below(),
                                   counted(summary_.repeats, "repeat")));
  }
  for (const auto& [array, warning] : reduction_warnings_) {
    if (!warning.empty()) warnings.push_back(warning);
  }
  if (courier_ && courier_->has_seen_damage()) {
    warnings.emplace_back(
        "a test copy between two devices arrived damaged, so the job's data went through the "
        R"(host. An IOMMU can do that; the setting "peer_copies": false leaves the test out)");
  }
  return warnings;
}

// Kernels must not outlive their arrays. A fault that shows only now shows again at the next use.
StepsRun::~StepsRun() {
  try {
    tools_.kernels.abandon();
  } catch (const Error&) {
    return;
  }
}

void StepsRun::repeat(Times* times) {
  const StepList& list = job_.list();
  for (std::size_t step = 0; step < list.steps.size(); ++step) {
    team_.throw_if_dropped();
    if (const auto* swap = std::get_if<Swap>(&list.steps[step])) {
      arrays_.swap(*swap);
    } else {
      const auto& call = std::get<KernelCall>(list.steps[step]);
      blaming_step(step, [&] {
        run_call(step, call, times);
        if (summary_.repeats == 0) look_at_reductions(call);
      });
    }
  }
  ++summary_.repeats;
  summary_.reached_until = list.until && has_reached(*list.until);
}

void StepsRun::run_call(std::size_t step, const KernelCall& call, Times* times) {
  const Interval rows = division_.rows[step][team_.me()];
  prepare(step, call, rows);
  const bool is_probed = is_due_for_probing(call, rows);
  if (team_.is_alone()) {
    if (is_probed) probe(step, call, rows);
    return launch(step, call, rows);
  }

  const std::vector<Transfer> transfers = transfers_for(step, call);
  const Interval interior =
      times != nullptr || is_probed ? Interval{} : interior_of(call, rows, transfers);
  exchange(transfers, [&] { launch(step, call, interior); });
  if (is_probed) probing_seconds_ += seconds_for([&] { probe(step, call, rows); });
  if (times != nullptr) {
    finish();
    (call.geometry.is_split() ? times->split : times->unsplit) += seconds_for([&] {
      launch(step, call, rows);
      finish();
    });
  } else if (interior.empty()) {
    launch(step, call, rows);
  } else {
    launch(step, call, {rows.begin, interior.begin});
    launch(step, call, {interior.end, rows.end});
  }
  share_results(step, call);
}

// A kernel that knows the repeat may reach further each time, as a scan does. Any other may begin
// to read further once its data has spread to the cuts.
bool StepsRun::is_due_for_probing(const KernelCall& call, Interval rows) const {
  const bool is_verified = job_.order.launch.verify && kernels_ == &StepsJob::Kernels::used;
  if (!call.geometry.is_split() || rows.empty() || (rows.size() == call.rows() && !is_verified))
    return false;
  constexpr std::uint64_t kFirstRepeats = 32;
  // A probe may take as long as a hundred repeats.
  constexpr std::uint64_t kWorthAProbe = 4096;
  const std::uint64_t repeat = summary_.repeats;
  const bool may_change = is_verified || std::ranges::any_of(call.arguments, is_step_number);
  const bool is_last = repeat + 1 == job_.list().repeat;
  if (repeat < kFirstRepeats) return repeat == 0 || may_change;
  return is_last || (std::has_single_bit(repeat) && (may_change || repeat >= kWorthAProbe));
}

void StepsRun::look_at_reductions(const KernelCall& call) {
  call.for_each_array([&](const BoundArray& array) {
    const std::uint64_t position = array.share.value;
    if (array.role != Role::reduce || array.use.op == Reduction::sum || !team_.leads()) return;
    std::string values;
    tools_.kernels.complete(
        [&] { tools_.kernels.fetch(arrays_.window(position).ranges(), values); });
    reduction_warnings_[position] = warning_on_reduction(
        array, fmt::format("\"{}\"", job_.list().names[position]), bytes_of(values));
  });
}

void StepsRun::prepare(std::size_t step, const KernelCall& call, Interval rows) {
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    if (const BoundArray* array = call.array_at(i)) {
      const Window& window = arrays_.window(array->share.value);
      arguments_[step][i] = window.argument();
      // Only a member that has no part in an unsplit step may lack some of it.
      if (array->role == Role::reduce && window.has_all())
        tools_.kernels.fill_with_start(window.all(), *array, rows);
    } else if (auto* scalar = std::get_if<Scalar>(&arguments_[step][i]);
               scalar != nullptr && scalar->is_step) {
      scalar->bits = bits_of_number(scalar->dtype, summary_.repeats);
    }
  }
}

void StepsRun::launch(std::size_t step, const KernelCall& call, Interval rows) {
  if (rows.empty()) return;
  tools_.kernels.stream().launch(*(job_.kernels[step].*kernels_).kernel, arguments_[step],
                                 call.geometry, rows);
}

std::vector<Transfer> StepsRun::transfers_for(std::size_t step, const KernelCall& call) {
  std::map<std::size_t, std::vector<Intervals>> needs;
  call.for_each_array([&](const BoundArray& array) {
    if (array.role == Role::reduce) return;
    std::vector<Intervals>& by_member =
        needs.try_emplace(array.share.value, team_.size()).first->second;
    for (std::size_t member = 0; member < team_.size(); ++member)
      by_member[member] =
          united(call.held_bytes(array, division_.rows[step][member]), by_member[member]);
  });
  std::vector<Transfer> transfers;
  for (const auto& [array, by_member] : needs)
    arrays_.holdings(array).bring(by_member, array, transfers);
  return transfers;
}

void StepsRun::exchange(const std::vector<Transfer>& transfers,
                        const std::function<void()>& meanwhile) {
  if (transfers.empty() || !courier_) return;
  finish();
  const Courier::WindowOf window = [&](std::size_t array) -> const Window& {
    return arrays_.window(array);
  };
  courier_->exchange(transfers, window, window, meanwhile);
  for (const Transfer& transfer : transfers)
    summary_.exchanged_bytes += transfer.bytes.size() * transfer.to.count();
}

// The rows that can run while the transfers are under way. None if there are no transfers.
Interval StepsRun::interior_of(const KernelCall& call, Interval rows,
                               const std::vector<Transfer>& transfers) const {
  const std::uint64_t block = call.geometry.block.back();
  std::uint64_t edge = 0;
  bool wraps = false;
  call.for_each_array([&](const BoundArray& array) {
    const std::uint64_t halo = std::min(array.use.halo, array.planes().rows);
    edge = std::max(edge, divide_rounding_up(halo, call.rows_per_block(array)) * block);
    wraps |= array.use.wrap;
  });
  if (transfers.empty() || rows.size() <= 2 * edge) return {};
  const Interval interior{
      rows.begin > 0 || wraps ? rows.begin + edge : 0,
      rows.end < call.rows() || wraps ? (rows.end - edge) / block * block : rows.end};
  bool is_apart = true;
  call.for_each_array([&](const BoundArray& array) {
    const Intervals held = call.held_bytes(array, interior);
    for (const Transfer& transfer : transfers) {
      const bool clashes =
          transfer.to[team_.me()] || (transfer.from == team_.me() && is_written(array.role));
      is_apart &=
          transfer.array != array.share.value || !clashes || within(held, transfer.bytes).empty();
    }
  });
  return is_apart ? interior : Interval{};
}

void StepsRun::probe(std::size_t step, const KernelCall& call, Interval rows) {
  const KernelLibrary::Found& found = job_.kernels[step].*kernels_;
  Mover& mover = tools_.kernels;
  const auto window_at = [&](std::size_t i) -> const Window& {
    return arrays_.window(call.array_at(i)->share.value);
  };
  // Each member has its own copy of a `whole` array, and would see only its own writes to it.
  const auto start_of_tables = [&] {
    std::vector<std::string> starts(call.arguments.size());
    mover.complete([&] {
      call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
        if (array.role == Role::whole && found.unprotected[i])
          mover.fetch({window_at(i).part({0, std::min(array.bytes(), kWatchedTableBytes)})},
                      starts[i]);
      });
    });
    return starts;
  };
  const std::vector<std::string> before = start_of_tables();
  Stage stage(tools_.backend);
  const Stage::Load load = [&](std::size_t i, const DeviceRange& to) {
    window_at(i).copy_to(mover, to);
  };
  const ProbedCall probed{call, *found.kernel, arguments_[step], found.unprotected, load};
  probe_reach(mover, stage, probed, rows);
  probe_reductions(mover, stage, probed, rows, call.geometry.block.back());
  const std::vector<std::string> after = start_of_tables();
  const auto changed = std::ranges::mismatch(before, after).in1;
  if (changed != before.end()) fail_on_write_to_input(changed - before.begin(), Role::whole);
}

void StepsRun::share_results(std::size_t step, const KernelCall& call) {
  std::vector<Intervals> written(team_.size());
  call.for_each_array([&](const BoundArray& array) {
    if (!is_written(array.role)) return;
    if (array.role == Role::reduce && call.geometry.is_split()) return combine_copies(array);
    std::ranges::transform(division_.rows[step], written.begin(),
                           [&](Interval rows) { return call.own_bytes(array, rows); });
    arrays_.holdings(array.share.value).reset(written);
  });
}

// All members do it in the same order, and so get the same bits.
void StepsRun::combine_copies(const BoundArray& array) {
  Mover& mover = tools_.kernels;
  const DeviceRange all = arrays_.window(array.share.value).all();
  std::string own;
  mover.complete([&] { mover.fetch({all}, own); });
  std::vector<std::string> copies = team_.gather(own);
  for (const std::string& copy : std::span(copies).subspan(1))
    combine(array.dtype, array.use.op, writable_bytes_of(copies[0]), bytes_of(copy));
  mover.send(all, [&](std::span<std::byte> piece, std::uint64_t at) {
    copy_bytes(bytes_of(copies[0]).subspan(at, piece.size()), piece);
  });
  arrays_.holdings(array.share.value).reset(division_.everywhere(array.bytes()));
  summary_.exchanged_bytes += array.bytes() * copies.size() * (copies.size() - 1);
}

bool StepsRun::has_reached(const Until& until) {
  const BoundArray& array = job_.bindings[until.array].source.array;
  std::vector<Transfer> transfers;
  if (!team_.is_alone())
    arrays_.holdings(until.array)
        .bring(division_.everywhere(array.bytes()), until.array, transfers);
  exchange(transfers, {});
  bool all_below = true;
  tools_.kernels.complete([&] {
    tools_.kernels.fetch(
        arrays_.window(until.array).all(), [&](Bytes values, std::uint64_t /*at*/) {
          all_below = all_below && are_all_magnitudes_below(array.dtype, values, until.below());
        });
  });
  return all_below;
}

void StepsRun::divide_again(Shares shares) {
  if (!courier_) return;
  finish();
  division_ = Division::of(job_.list(), job_.order.launch.arguments, std::move(shares));
  arrays_.move_to(division_, *courier_);
  // One that leaves may use its outbox for another job.
  team_.meet();
  for (std::size_t member = 0; member < team_.size(); ++member) {
    if (division_.shares[member] == 0) team_.remove(member);
  }
  ++summary_.divisions;
}

}  // namespace gpuherd
