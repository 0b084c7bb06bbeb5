#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/jobs/kernel_call.hpp"
#include "gpuherd/common/jobs/kernel_source.hpp"
#include "gpuherd/common/jobs/steps.hpp"

namespace gpuherd {

// A kernel job, whether its arrays lie in files or in shared buffers. With steps it has no kernel
// of its own, and its arguments are the arrays that they name: read at the start, written at the
// end.
struct Launch : KernelCall {
  bool verify = false;
  std::optional<StepList> steps;

  // What its progress is counted in.
  [[nodiscard]] std::uint64_t rows_of_work() const;
  // Whether the first release could run it, whose kernels may use the host's memory in place.
  [[nodiscard]] bool is_plain() const;
  // Whether one more tile follows all rows, to write the reductions and to verify.
  [[nodiscard]] bool needs_closing() const { return !steps && (verify || has(Role::reduce)); }

  static auto fields(auto& self) {
    return std::tie(self.kernel, self.arguments, self.geometry, self.verify, self.steps);
  }
};

// Fills in what a job may leave out, and throws unless it can be run.
void complete_launch(Launch& launch);

// The `reduce` arrays of some rows, one for each argument. Empty before the first are added.
using Totals = std::vector<std::string>;

void add_to_totals(const KernelCall& call, Totals& totals, Totals more);

struct RunOnBuffers {
  Ticket ticket;
  Launch launch;
  std::vector<std::string> devices;
  std::optional<Api> api;
  std::int32_t priority = 0;
  std::optional<std::chrono::milliseconds> timeout;
  FormId form;  // unless it is 0, the client asks for a lease for more jobs like this one
  bool ends_leases = false;  // so that it comes after the jobs in the client's rings

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.launch, self.devices, self.api, self.priority, self.timeout,
                    self.form, self.ends_leases);
  }
};

}  // namespace gpuherd
