#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/model/jobs/kernel_call.hpp"
#include "gpuherd/model/jobs/kernel_source.hpp"
#include "gpuherd/model/jobs/steps.hpp"

namespace gpuherd {

// A kernel job, whether its arrays lie in files or in shared buffers. With steps it has no kernel
// of its own, and its arguments are the arrays that they name: read at the start, written at the
// end.
struct Launch : KernelCall {
  bool verify = false;
  std::optional<StepList> steps;

  // What its progress is counted in.
  [[nodiscard]] std::uint64_t rows_of_work() const;
  // Whether it has only numbers and rows of them, so that its kernel may use the host's memory in
  // place.
  [[nodiscard]] bool is_plain() const;
  // Whether one more tile follows all rows, to write the reductions and to verify.
  [[nodiscard]] bool needs_closing() const { return !steps && (verify || has(Role::reduce)); }

  static auto fields(auto& self) {
    return std::tie(self.kernel, self.arguments, self.geometry, self.verify, self.steps,
                    self.constants);
  }
};

// Fills in what a job may leave out, and throws unless it can be run.
void complete_launch(Launch& launch);

// The `reduce` arrays of some rows, one for each argument. Empty before the first are added.
using Totals = std::vector<std::string>;

void add_to_totals(const KernelCall& call, Totals& totals, Totals more);

// Empty unless some of these values of a `min` or `max` are still at their infinite start.
std::string warning_on_reduction(const BoundArray& array, const std::string& name, Bytes values);

// An earlier job of the same client that overlaps with a later one in a buffer.
struct Predecessor {
  Ticket ticket;
  bool feeds = false;  // it writes what the later one reads

  auto operator<=>(const Predecessor&) const = default;

  static auto fields(auto& self) { return std::tie(self.ticket, self.feeds); }
};

struct RunOnBuffers {
  Ticket ticket;
  Launch launch;
  std::vector<std::string> devices;
  std::optional<Api> api;
  std::int32_t priority = 0;
  std::optional<std::chrono::milliseconds> timeout;
  FormId form;  // unless it is 0, the client asks for a lease for more jobs like this one
  std::vector<Predecessor> after;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.launch, self.devices, self.api, self.priority, self.timeout,
                    self.form, self.after);
  }
};

}  // namespace gpuherd
