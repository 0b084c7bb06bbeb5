#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/python/native/binding.hpp"
#include "gpuherd/python/native/call_source.hpp"
#include "gpuherd/python/native/pool_hosts.hpp"
#include "gpuherd/python/native/process_pool.hpp"
#include "gpuherd/python/native/relay.hpp"

namespace gpuherd::python {
namespace {

// Python holds these, so that no thread of the pool ever needs the GIL to drop a reference.
struct ConstantHandle {
  std::shared_ptr<Constant> constant;
  bool has_shared_array = false;  // itself, or in what it needs
};

// In Python a payload is its pickle, or a tuple of that and its pieces.
Payload as_payload(nb::handle packed) {
  if (nb::isinstance<nb::bytes>(packed)) return {as_text(nb::borrow<nb::bytes>(packed))};
  return {as_text(nb::bytes(packed[0])), nb::cast<std::vector<Piece>>(packed[1])};
}

nb::object as_packed(const Payload& payload) {
  if (payload.pieces.empty()) return as_bytes(payload.pickle);
  return nb::make_tuple(as_bytes(payload.pickle), nb::cast(payload.pieces, nb::rv_policy::copy));
}

void make_constant(ConstantHandle* handle, nb::handle packed,
                   const std::vector<ConstantHandle>& needs) {
  static std::atomic<ConstantId> last{0};
  const auto constant = std::make_shared<Constant>(Constant{++last, as_payload(packed)});
  for (const ConstantHandle& needed : needs) constant->needs.push_back(needed.constant);
  new (handle)
      ConstantHandle{constant, std::ranges::any_of(constant->payload.pieces, &Piece::is_shared) ||
                                   std::ranges::any_of(needs, &ConstantHandle::has_shared_array)};
}

// The user has never seen this job file, so an error does not name a place in it.
JobSpec read_pool_job(const nb::bytes& job) try {
  return parse_job_file("Executor", as_text(job), current_folder()).jobs.at(0);
} catch (const DocumentError& error) {
  throw nb::value_error(printable_lines(error.reason()).c_str());
}

// `job` is a job file of one command, whose timeout and retries are for each call instead.
std::shared_ptr<ProcessPool> start_pool(const nb::bytes& job, std::optional<std::size_t> processes,
                                        std::optional<std::size_t> calls_per_process,
                                        const std::vector<nb::bytes>& relay) {
  JobOrder order{StateFolder::from_environment(), read_pool_job(job), Submitter::this_process()};
  for (const nb::bytes& word : relay) order.relay.push_back(as_text(word));
  const Unlocked unlocked;
  auto& work = std::get<CommandWork>(order.command.work);
  work.gives_way = true;
  const auto hosts = std::make_shared<PoolHosts>(order);
  const PoolOptions options{processes.value_or(hosts->size()),
                            std::exchange(order.command.retries, 0),
                            std::exchange(order.command.timeout, {}),
                            calls_per_process.value_or(SIZE_MAX),
                            hosts,
                            work.memory || work.has_auto_memory()};
  return ProcessPool::start(std::move(order), options);
}

void submit_call(ProcessPool& pool, const ConstantHandle& routine, const nb::dict& arguments) {
  std::vector<Call> calls;
  calls.reserve(arguments.size());
  for (const auto& [id, packed] : arguments)
    calls.push_back({nb::cast<CallId>(id), routine.constant, as_payload(packed)});
  pool.submit(std::move(calls));
}

nb::tuple take_news(ProcessPool& pool) {
  PoolNews news;
  {
    const Unlocked unlocked;
    news = pool.take_news();
  }
  nb::list output;
  for (const Output& written : news.output)
    output.append(nb::make_tuple(written.process, written.is_error, as_bytes(written.bytes)));
  nb::list answers;
  for (const Answer& answer : news.answers) {
    answers.append(
        nb::make_tuple(answer.call, static_cast<int>(answer.outcome), as_packed(answer.value)));
  }
  nb::list notices;
  for (const std::string& notice : news.notices) notices.append(as_bytes(notice));
  return nb::make_tuple(output, answers, notices, news.is_last);
}

}  // namespace

void bind_pool(nb::module_& module) {
  module.attr("INITIALIZER") = kInitializer;
  for (const auto& [name, outcome] :
       {std::pair("RETURNED", Outcome::returned), std::pair("RAISED", Outcome::raised),
        std::pair("LOST", Outcome::lost), std::pair("TIMED_OUT", Outcome::timed_out)})
    module.attr(name) = static_cast<int>(outcome);

  nb::class_<ConstantHandle>(module, "Constant")
      .def("__init__", make_constant)
      .def_ro("has_shared_array", &ConstantHandle::has_shared_array)
      .def_prop_ro("id", [](const ConstantHandle& handle) { return handle.constant->id; });

  nb::class_<ProcessPool>(module, "ProcessPool")
      .def_static("start", start_pool, nb::arg("job"), nb::arg("processes").none(),
                  nb::arg("calls_per_process").none(), nb::arg("relay"))
      .def_prop_ro("most_processes", &ProcessPool::most_processes)

      .def("set_initializer",
           [](ProcessPool& pool, const ConstantHandle& routine, nb::handle arguments) {
             pool.set_initializer(routine.constant, as_payload(arguments));
           })
      .def("submit", submit_call)
      .def("has_room", &ProcessPool::has_room)
      .def("cancel", &ProcessPool::cancel)
      .def("interrupt", &ProcessPool::interrupt)
      .def("is_running", &ProcessPool::is_running)
      .def("close", &ProcessPool::close)
      .def("terminate", &ProcessPool::terminate)
      .def("take_news", take_news);

  module.def("run_relay", run_relay, WithoutGil());
  nb::class_<CallSource>(module, "CallSource")
      .def("__init__", [](CallSource* source, int socket) { new (source) CallSource(Fd(socket)); })
      .def("await_batch", &CallSource::await_batch, WithoutGil())
      .def("take_forgotten", &CallSource::take_forgotten)
      .def("constant",
           [](const CallSource& source, ConstantId id) { return as_packed(source.constant(id)); })
      .def("begin_call",
           [](CallSource& source) -> nb::object {
             const std::optional<CallSource::Call> call = source.begin_call();
             if (!call) return nb::none();
             return nb::make_tuple(call->routine, as_packed(call->arguments));
           })
      .def("end_call", [](CallSource& source, int outcome, nb::handle packed) {
        source.end_call(static_cast<Outcome>(outcome), as_payload(packed));
      });
}

}  // namespace gpuherd::python
