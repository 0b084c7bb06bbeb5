#pragma once

#include <chrono>
#include <map>
#include <utility>

#include "gpuherd/worker/stage.hpp"
#include "gpuherd/worker/steps/resident_arrays.hpp"

namespace gpuherd {

// One member's part in one run of a job's steps, repeat by repeat.
class StepsRun {
 public:
  // Seconds that the kernels of a repeat took here.
  struct Times {
    double split = 0;
    double unsplit = 0;
  };

  // `kernels` picks those of each step.
  StepsRun(StepsTools& tools, const StepsJob& job,
           KernelLibrary::Found StepsJob::Kernels::* kernels, Team& team, Shares shares);
  StepsRun(const StepsRun&) = delete;
  StepsRun& operator=(const StepsRun&) = delete;
  ~StepsRun();

  // With `times`, nothing overlaps. Its kernels may still be under way afterwards.
  void repeat(Times* times);
  void finish() { tools_.kernels.finish(); }
  [[nodiscard]] bool is_over() const {
    return summary_.reached_until || summary_.repeats == job_.list().repeat;
  }
  // Those who get no share leave the team.
  void divide_again(Shares shares);

  [[nodiscard]] const Division& division() const { return division_; }
  [[nodiscard]] const StepsSummary& summary() const { return summary_; }
  [[nodiscard]] std::vector<std::string> warnings() const;
  ResidentArrays& arrays() { return arrays_; }
  // Since it was last asked.
  double take_probing_seconds() { return std::exchange(probing_seconds_, 0); }

 private:
  void run_call(std::size_t step, const KernelCall& call, Times* times);
  std::vector<Transfer> transfers_for(std::size_t step, const KernelCall& call);
  void exchange(const std::vector<Transfer>& transfers, const std::function<void()>& meanwhile);
  [[nodiscard]] Interval interior_of(const KernelCall& call, Interval rows,
                                     const std::vector<Transfer>& transfers) const;
  [[nodiscard]] bool is_due_for_probing(const KernelCall& call, Interval rows) const;
  void prepare(std::size_t step, const KernelCall& call, Interval rows);
  void look_at_reductions(const KernelCall& call);
  void probe(std::size_t step, const KernelCall& call, Interval rows);
  void launch(std::size_t step, const KernelCall& call, Interval rows);
  void share_results(std::size_t step, const KernelCall& call);
  void combine_copies(const BoundArray& array);
  bool has_reached(const Until& until);

  StepsTools& tools_;
  const StepsJob& job_;
  KernelLibrary::Found StepsJob::Kernels::* kernels_;
  Team& team_;
  Division division_;
  ResidentArrays arrays_;
  std::optional<Courier> courier_;
  std::vector<std::vector<KernelArgument>> arguments_;  // by step
  StepsSummary summary_;
  std::map<std::uint64_t, std::string> reduction_warnings_;  // by array
  double probing_seconds_ = 0;
};

}  // namespace gpuherd
