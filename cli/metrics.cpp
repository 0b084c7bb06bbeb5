// Prometheus's text format.

#include <functional>
#include <map>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : printable(value))
    text.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
  return text + '"';
}

// `gpu` and `UUID` are those of dcgm-exporter, which counts only NVIDIA's cards.
std::string labels_of(const DeviceStatus& status) {
  const Device& device = status.device;
  const std::uint32_t index =
      device.view().vendor == Vendor::nvidia ? device.vendor_index : device.index;
  return fmt::format("{},{},{}{}", label("gpu", std::to_string(index)),
                     label("UUID", device.uuid.value_or("")), label("device_id", device.id),
                     status.host.empty() ? "" : "," + label("Hostname", status.host));
}

class Gauge {
 public:
  Gauge(std::string_view name, std::string_view help)
      : name_(name),
        heading_(fmt::format("# HELP gpuherd_{0} {1}\n# TYPE gpuherd_{0} gauge\n", name, help)) {}

  void sample(const std::string& labels, auto value) {
    print(fmt::format("{}gpuherd_{}{} {}\n", std::exchange(heading_, ""), name_,
                      labels.empty() ? "" : "{" + labels + "}", value));
  }

  template <class Number>
  void sample(const std::string& labels, std::optional<Number> value) {
    if (value) sample(labels, *value);
  }

 private:
  std::string_view name_;
  std::string heading_;  // until the first sample
};

void print_devices(const std::vector<DeviceStatus>& devices) {
  const auto each = [&](const char* name, const char* help, const auto& value_of) {
    Gauge gauge(name, help);
    for (const DeviceStatus& status : devices)
      gauge.sample(labels_of(status), std::invoke(value_of, status));
  };
  Gauge info("device_info", "A device of the queue, with its model.");
  for (const DeviceStatus& status : devices)
    info.sample(labels_of(status) + "," + label("model", status.device.view().name), 1);
  each("device_jobs", "Jobs that run on the device.",
       [](const DeviceStatus& status) { return status.jobs.size(); });
  each("device_paused", "1 if the device has been paused.",
       [](const DeviceStatus& status) { return status.paused ? 1 : 0; });
  each("device_set_aside", "1 if the device gets no work because of a fault.",
       [](const DeviceStatus& status) { return status.set_aside.empty() ? 0 : 1; });
  each("device_memory_bytes", "All memory of the device.",
       [](const DeviceStatus& status) { return status.device.view().memory_bytes; });
  each("device_memory_reserved_bytes", "Memory that jobs have booked.",
       &DeviceStatus::reserved_bytes);
  each("device_memory_used_bytes", "Memory that the queue's own processes hold.",
       &DeviceStatus::our_bytes);
  each("device_memory_foreign_bytes", "Memory that other programs hold.",
       &DeviceStatus::foreign_bytes);
  each("device_load_ratio", "The part of the time in which a kernel ran.",
       [](const DeviceStatus& status) {
         return status.load_percent ? std::optional(*status.load_percent / 100.0) : std::nullopt;
       });
  each("device_temperature_celsius", "The temperature of the device.", &DeviceStatus::celsius);
}

void print_running_jobs(Queue& queue, const std::vector<DeviceStatus>& devices) {
  std::vector<JobId> running;
  for (const DeviceStatus& status : devices)
    running.insert(running.end(), status.jobs.begin(), status.jobs.end());
  std::map<JobId, std::string> labels;
  queue.for_each_job(to_ranges(running), [&](const JobReport& job) {
    labels[job.id] = fmt::format("{},{},{}", label("job_id", std::to_string(job.id.value)),
                                 label("job_name", job.name), label("group", job.group));
  });
  Gauge info("running_job_info", "A job, once for each device that it runs on.");
  for (const DeviceStatus& status : devices) {
    for (const JobId job : status.jobs) {
      if (labels.contains(job)) info.sample(labels_of(status) + "," + labels[job], 1);
    }
  }
}

}  // namespace

int metrics_command(CommandLine& line) {
  QueueChoice choice(line);
  line.parse();
  Queue queue = choice.open();
  const Overview overview = queue.overview({}, 0);

  Gauge jobs("jobs", "Jobs in the queue and its history.");
  for (const JobState state : kJobStates)
    jobs.sample(label("state", name_of(state)), overview.tally[state]);
  Gauge("queue_paused", "1 if the whole queue has been paused.")
      .sample("", overview.paused ? 1 : 0);
  print_devices(overview.devices);
  print_running_jobs(queue, overview.devices);
  return 0;
}

}  // namespace gpuherd
