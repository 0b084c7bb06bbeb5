#include "gpuherd/common/devices/probes.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <list>

#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

struct Driver {
  Api api;
  std::string library;

  [[nodiscard]] std::string label() const {
    return api == Api::cuda ? "the CUDA driver" : "the OpenCL driver " + library;
  }
  [[nodiscard]] bool drives_gpus() const {
    const std::string name = to_lower(file_name_of(library));
    return api == Api::cuda || name.starts_with("libnvidia") || name.starts_with("libamdocl") ||
           name.starts_with("libigdrcl");
  }
};

std::vector<Driver> installed_drivers(const Environment& environment) {
  std::vector<Driver> drivers{{Api::cuda, ""}};
  const auto add = [&](std::string_view library) {
    if (!library.empty() && std::ranges::count(drivers, library, &Driver::library) == 0) {
      drivers.push_back({Api::opencl, std::string(library)});
    }
  };
  const auto add_listed_in = [&](const std::string& icd_file) {
    try {
      add(trim(split(read_file(icd_file, 4 * kKiB), '\n').front()));
    } catch (const Error&) {
      add(icd_file);  // so that its probe reports it
    }
  };

  const std::string folder = environment.get("OPENCL_VENDOR_PATH").value_or("/etc/OpenCL/vendors");
  std::string vendors = environment.get("OCL_ICD_VENDORS").value_or("");
  if (vendors.empty()) vendors = folder;
  if (vendors.ends_with(".icd")) {
    add_listed_in(file_exists(vendors) ? vendors : path_under(folder, vendors));
  } else if (file_name_of(vendors).find(".so") != std::string::npos) {
    add(vendors);
  }
  for (const std::string& name : list_folder(vendors)) {
    if (name.ends_with(".icd")) add_listed_in(path_under(vendors, name));
  }
  for (const std::string& library : split(environment.get("OCL_ICD_FILENAMES").value_or(""), ':')) {
    add(library);
  }
  return drivers;
}

class Probe {
 public:
  Probe(Driver driver, Environment environment)
      : driver_(std::move(driver)),
        answer_(memfd_create("gpuherd-probe", MFD_CLOEXEC)),
        process_(start(std::move(environment))) {}
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() {
    // No waiting: a process stuck inside a driver may not die for a long time.
    process_.signal(SIGKILL);
  }

  [[nodiscard]] const Driver& driver() const { return driver_; }

  [[nodiscard]] ProbeReport finish(Clock::time_point deadline) const {
    pollfd ended{process_.fd(), POLLIN, 0};
    if (!poll_until({&ended, 1}, deadline)) return {{}, "it did not answer in time", true};
    if (const int status = process_.reap(); status != 0) {
      return {{}, "its probe " + describe_exit(status), true};
    }
    const std::string bytes = read_text_at(answer_.get(), inspect(answer_.get()).st_size, 0, "it");
    if (bytes.empty()) return {{}, "it ended its probe without an answer", true};
    return decode<ProbeReport>(bytes);
  }

 private:
  [[nodiscard]] Process start(Environment environment) const {
    if (!answer_) fail_errno("cannot probe {}", driver_.label());
    if (driver_.api == Api::opencl) use_only_opencl_driver(environment, driver_.library);
    const std::string program = helper_program("gpuherd-worker");
    return start_child({program,
                        {program, "probe", name_of(driver_.api), driver_.library},
                        std::move(environment),
                        {kNullDevice, kNullDevice, kNullDevice, answer_.get()}});
  }

  Driver driver_;
  Fd answer_;
  Process process_;
};

// One CUDA process lists one MIG instance and nothing beside it, so each device needs a probe.
void list_one_by_one(ProbeReport& report, Environment environment, Clock::time_point deadline) {
  constexpr std::chrono::seconds kTimeForEach{1};
  deadline += kTimeForEach * report.to_list_singly.size();
  std::list<Probe> probes;
  for (const std::string& name : report.to_list_singly) {
    environment.set("CUDA_VISIBLE_DEVICES", name);
    probes.emplace_back(Driver{Api::cuda, ""}, environment);
  }
  report.views.clear();
  for (const Probe& probe : probes) {
    ProbeReport single = probe.finish(deadline);
    if (!single.problem.empty()) report.problem = single.problem;
    report.driver_broken = report.driver_broken || single.driver_broken;
    if (!single.views.empty() &&
        std::ranges::count(report.views, single.views[0].uuid, &DeviceView::uuid) == 0)
      report.views.push_back(std::move(single.views[0]));
  }
}

}  // namespace

Inventory probe_drivers(const Environment& environment, Clock::time_point deadline) {
  std::list<Probe> probes;
  for (Driver& driver : installed_drivers(environment))
    probes.emplace_back(std::move(driver), environment);

  Inventory inventory;
  std::vector<DeviceView> views;
  for (const Probe& probe : probes) {
    ProbeReport report = probe.finish(deadline);
    if (!report.to_list_singly.empty()) list_one_by_one(report, environment, deadline);
    std::ranges::move(report.views, std::back_inserter(views));
    if (!report.problem.empty()) {
      inventory.problems.push_back(fmt::format("{}: {}", probe.driver().label(), report.problem));
    }
    inventory.gpu_driver_broken |= report.driver_broken && probe.driver().drives_gpus();
  }
  inventory.devices = merge_views(std::move(views));
  return inventory;
}

Inventory probe_nvidia_cards(const Environment& environment, Clock::time_point deadline) {
  std::vector<DeviceView> cards =
      Probe({Api::cuda, kNvmlProbe}, environment).finish(deadline).views;
  if (cards.empty()) return {};
  const auto is_cpu = [](const DeviceView& view) { return view.kind == DeviceKind::cpu; };
  for (const Driver& driver : installed_drivers(environment)) {
    const std::string name = to_lower(file_name_of(driver.library));
    if (driver.api == Api::cuda || name.starts_with("libnvidia") || name.starts_with("libpocl"))
      continue;
    if (!std::ranges::all_of(Probe(driver, environment).finish(deadline).views, is_cpu)) return {};
  }
  return {merge_views(std::move(cards))};
}

void use_only_opencl_driver(Environment& environment, const std::string& library) {
  // ocl-icd takes a library in the first variable, the Khronos loader only in the second.
  environment.set("OCL_ICD_VENDORS", library);
  environment.set("OCL_ICD_FILENAMES", library);
}

}  // namespace gpuherd
