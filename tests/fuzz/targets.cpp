#include "fuzz/targets.hpp"

#include <sys/socket.h>

#include <stdexcept>

#include "gpuherd/arbiter/arbiter.hpp"
#include "gpuherd/common/arrays/npy.hpp"
#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/hosts/head/guest_attempt.hpp"
#include "gpuherd/hosts/head/slurm_calls.hpp"
#include "gpuherd/jobfile/delimited_table.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/jobfile/sweep.hpp"
#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/jobs/small_job.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"
#include "simulator/nodes.hpp"

namespace gpuherd {
namespace {

using namespace std::string_literals;

constexpr const char* kExamples = GPUHERD_SOURCE "/configs";

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

// Once an input has been accepted, a refusal of what was made from it is a fault too.
template <class Check>
void require_without_error(const char* what, const Check& check) {
  try {
    require(check(), what);
  } catch (const Error& error) {
    throw std::logic_error(what + ": "s + error.what());
  }
}

template <class Message>
Message decode_stably(std::string_view bytes) {
  auto message = decode<Message>(bytes);
  require_without_error("a message changes on its way back",
                        [once = encode(message)] { return encode(decode<Message>(once)) == once; });
  return message;
}

void read_request(std::string_view bytes) {
  const auto request = decode_stably<Request>(bytes);
  if (const auto* run = std::get_if<RunOnBuffers>(&request)) {
    Launch launch = run->launch;
    if (is_small_job(launch)) {
      SmallJob::of(launch).fill_in(launch);
      require(encode(Request(RunOnBuffers{{}, launch})) ==
                      encode(Request(RunOnBuffers{{}, run->launch})) &&
                  launch.rows() <= most_rows_like(launch),
              "a small job does not fit its own form");
    }
    complete_launch(launch);
    if (launch.steps) std::ignore = TeamMemory::of(*launch.steps, launch.arguments);
  }
}

void read_frames(std::string_view bytes) {
  auto [sender, receiver] = socket_pair();
  Channel channel(std::move(receiver));
  // In two parts, so that some frame arrives incomplete.
  for (const std::string_view part :
       {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
    send(sender.get(), part.data(), part.size(), MSG_DONTWAIT);
    while (channel.fill(Channel::Wait::no)) {
      while (channel.next<Request>()) continue;
    }
  }
}

void tell_arbiter(std::string_view bytes) {
  const auto request = decode_stably<ArbiterRequest>(bytes);
  const auto* state = std::get_if<QueueState>(&request);
  if (state == nullptr) return;
  Arbiter arbiter(simulation::like_cards(3, 1), {}, [](UserId) { return User{}; }, {});
  arbiter.join({1}, 1);
  arbiter.update({1}, *state);
  std::array<std::uint64_t, 3> booked{};
  for (const GrantId id : arbiter.decide()) {
    const HeldGrant& grant = arbiter.grants().at(id);
    for (const DeviceIndex card : grant.devices)
      require((booked.at(card) += grant.memory.value_or(kGiB)) <= kGiB, "a card is overbooked");
  }
  std::ignore = std::pair(arbiter.news_for({1}), arbiter.status());
}

void hear_agent(std::string_view bytes) {
  const auto message = decode_stably<FromAgent>(bytes);
  if (const auto* ended = std::get_if<GuestEnded>(&message))
    require(outcome_from(ended->report).outcome != JobState::skipped, "a host skips a job");
}

void hear_slurm(std::string_view text) {
  for (const auto& [id, job] : parse_jobs(text))
    require(parse_digits(id) && printable(job.reason) == job.reason, "squeue's text gets through");
  std::ignore = gpus_asked_by(split(text, ' '));
  check_options(split(text, ' '));
}

// The first byte says what the rest is.
void parse_message(std::string_view input) {
  const std::string_view rest = input.substr(input.empty() ? 0 : 1);
  switch (input.empty() ? 'q' : input[0]) {
    case 'a':
      return tell_arbiter(rest);
    case 'A':
      return void(decode_stably<ArbiterReply>(rest));
    case 'f':
      return read_frames(rest);
    case 'h':
      return hear_agent(rest);
    case 'H':
      return void(decode_stably<ToAgent>(rest));
    case 'S':
      return hear_slurm(rest);
    case 'r':
      return void(decode_stably<Reply>(rest));
    case 'w':
      return void(decode_stably<WorkerOrder>(rest));
    case 'k':
      return void(decode_stably<KeeperOrder>(rest));
    case 'K':
      return void(decode_stably<KeeperRecord>(rest));
    case 'j':
      return void(decode_stably<JobRecord>(rest));
    case 'p':
      return void(decode_stably<ProbeReport>(rest));
    case 's':
      return void(decode_stably<Sample>(rest));
    default:
      return read_request(rest);
  }
}

void parse_jobs(std::string_view input) {
  const Submission submission =
      parse_job_file("jobs.json", normalize_text(std::string(input)), kExamples);
  std::uint64_t covered = 0;
  for (const JobGroup& group : submission.groups) covered += group.size;
  require(covered == submission.jobs.size(), "the groups do not cover the jobs");
  for (const JobSpec& job : submission.jobs) {
    require(job.name.size() <= kMaxNameBytes, "a name is too long for the dispatcher");
    require(printable(describe(job)).find('\x1b') == std::string::npos, "an escape gets through");
    require_without_error("a job cannot be stored", [&] {
      check_timeout(job.timeout);
      return decode<JobSpec>(encode(job)).name == job.name;
    });
  }
}

void parse_table(std::string_view input) {
  const std::string text = normalize_text(std::string(input));
  const AxisUse use{{"a", "b"}, text.size() % 2 == 0};
  const auto table = std::make_shared<Axis>(read_delimited_table("table.csv", text, use));
  require(table->size > 0 && table->cells.size() == table->size * table->names.size(),
          "a table has gaps");
  const Sweep sweep({table}, use);
  for (std::uint64_t row = 0; row < sweep.size(); ++row) {
    const JsonValue job = sweep.fill({.items = {{.kind = JsonValue::Kind::string,
                                                 .key = "command",
                                                 .text = "echo {a} \"{b:>3}\""}}},
                                     row);
    require(ShellText(job.items[0].text).commands().size() == 1, "a value becomes a command");
  }
}

void parse_npy(std::string_view input) {
  ArrayLayout layout = parse_npy_header(input);
  require(layout.data_offset <= input.size(), "the data starts past the header");
  require(layout.bytes() <= kMaxArrayBytes, "an array is past the limit");
  const std::string header = format_npy_header(layout);
  layout.data_offset = header.size();
  require_without_error("a header changes on its way back",
                        [&] { return parse_npy_header(header) == layout; });
}

// Two instances of one card, a card in another domain, and a CPU.
std::vector<Device> some_devices() {
  return merge_views({
      {.vendor = Vendor::nvidia, .pci = PciAddress{0, 0x3b}, .uuid = "MIG-3b7e0000-aaaa"},
      {.vendor = Vendor::nvidia, .pci = PciAddress{0, 0x3b}, .uuid = "MIG-3b7e0000-bbbb"},
      {.vendor = Vendor::nvidia, .pci = PciAddress{0x10000, 0xaf, 0x1f, 7}, .uuid = "GPU-12345678"},
      {.api = Api::opencl, .kind = DeviceKind::cpu},
  });
}

void parse_device_name(std::string_view input) {
  static const std::vector<Device> devices = some_devices();
  if (const auto address = PciAddress::parse(input)) {
    require(PciAddress::parse(address->text()) == address, "an address changes on its way back");
  }
  for (const DeviceIndex found : find_devices(devices, {std::string(input)})) {
    require_without_error("a device is not found by its id",
                          [&] { return find_device(devices, devices.at(found).id) == found; });
  }
}

std::vector<std::string> job_files() {
  std::vector<std::string> files{R"({"version": 1, // A comment
    "defaults": {"retries": 1, "env": {"A": "b"}, "timeout": "1h30m", "dtype": "f64"}, "jobs": [
      {"name": "a", "command": "echo '{x}' \"$(echo {y})\"", "memory": "1.5GiB", "gpus": 2,
       "sweep": {"x": ["a b", 1e3, true], "y": {"from": 3, "to": 1, "step": -2}}},
      {"name": "b{n}", "kernel": "sqrt", "count": "{n}", "output": "{n}.npy", "after": "a",
       "sweep": {"n": [1, 2]}, "devices": "0,1", "backend": "cuda", "priority": -1},
      {"kernel": "sqrt", "input": "1.npy", "output": "~/x.bin", "after": ["b1", "a[x=true,y=1]"]},
{"name": "c", "command": "cp {f} {f:stem}-{n:03d}", "each": [{"n": 1}, {"n": 2}], "glob": {"f": "kernels/a*.cu"},
   "after_any": "a[y=1]", "group": "g", "cpus": 2, "ram": "1G", "max_running": 2, "on_end": "echo {id}"},
  {"command": ["ls"], "cwd": "kernels", "timeout": "01:00:00",}]})"};
  for (const char* name : {"axpy", "mandelbrot", "nearest", "sqrt", "sweep"}) {
    files.push_back(read_file(kExamples + "/"s + name + ".json", kMiB));
  }
  return files;
}

std::vector<std::string> messages() {
  const Launch launch{"sqrt", {BoundArray{.rows = 8}, BoundArray{.role = Role::out, .rows = 8}}};
  const Device device = some_devices().front();
  const JobReport report{{1}, "a",   JobState::failed, 2,        3,
                         {},  "why", "tail",           {"cpu0"}, {{"cpu0", 5}}};
  const Submit submit{"token", {{{"A=b"}}}, parse_job_file("", job_files().front(), kExamples)};
  const std::string hello = encode(Request(Hello{}));
  const std::string frame = static_cast<char>(hello.size()) + "\0\0\0"s + hello;
  return {
      'a' +
          encode(ArbiterRequest(QueueState{
              0,
              {{{0, 2}, false, 1, kMiB, 3}, {.devices = {0, 1, 2}, .gpus = 2, .is_elastic = true}},
              {{{1}, "name"}}})),
      'A' + encode(ArbiterReply(ArbiterNews{{{{1}, GrantNews::Demand::leave}}, {0}, "why"})),
      'f' + frame + frame + frame,
      'h' + encode(FromAgent(GuestEnded{"1-0-a", report})),
      'h' + encode(FromAgent(HostOffer{"a", "b", {device}})),
      'H' + encode(ToAgent(GuestOrder{"1-0-a", submit.submission, {}, Journey{"/", {{"a"}}}})),
      "S--gres=gpu:a:4 -G 2\n1|PENDING|Priority\n7;big\n",
      'q' + encode(Request(submit)),
      'q' + encode(Request(RunOnBuffers{{1}, launch, {"0"}, Api::cuda})),
      'q' + encode(Request(GetOverview{{{{1}, {9}}}, 5})),
      'q' + encode(Request(DefineKernel{{"f", {"text", {"-DX"}}}})),
      'r' + encode(Reply(Overview{false, {{device, 7}}, {{{}, "a", {}, {report}}}})),
      'r' + encode(Reply(LeaseBegan{{1}, "cpu0", true})),
      'w' + encode(WorkerOrder(RunTile{.launch = launch})),
      'w' + encode(WorkerOrder(AddForm{{1}, Api::cuda, launch})),
      'k' + encode(KeeperOrder(RunCommand{{{1}, 1}, {"ls"}})),
      'K' + encode(KeeperRecord{7, {{1}, 1}, CommandEnded{}}),
      'j' + encode(JobRecord{report}),
      'p' + encode(ProbeReport{{{.properties = {{"a", true}, {"b", "text"s}}}}}),
      's' + encode(Sample{{DeviceSample{1, {{7, {7, 1}}}}}, {{0, 1}}}),
  };
}

}  // namespace

std::vector<FuzzTarget> fuzz_targets() {
  return {
      {"messages", parse_message, messages()},
      {"job-files", parse_jobs, job_files()},
      {"tables",
       parse_table,
       {"a,b\n1,x y\n2,\"q,\"\"r\"\"\n\"\n", "Title;;\n\n;a;b\n0;0.5;$(x)\n;;\n",
        "sep=|\na|b\n5\" disk|true", "a\tb\tc\n\t\t1\n"}},
      {"npy-headers",
       parse_npy,
       {format_npy_header({Dtype::float32, {}}),
        format_npy_header({Dtype::int16, {3, 1000, 7}, true, true})}},
      {"device-names",
       parse_device_name,
       {"all", "3", "cpu0", "0000:3b:00.0/1", "00010000:AF:1F.7", "af:1f.7", "GPU-1234"}},
  };
}

}  // namespace gpuherd
