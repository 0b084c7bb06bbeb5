#include "gpuherd/dispatcher/executors/buffer_executor.hpp"

#include <fcntl.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestReason = 4000;

// A kernel's source may give its block as one number.
void adopt_block(KernelCall& call, const KernelSources& sources) {
  const auto source = sources.find(call.kernel);
  if (source != sources.end() && source->second->block != 0 && call.geometry.block.empty())
    call.geometry.block = {source->second->block};
}

bool is_written_in_place(const BoundArray& array) {
  return array.role == Role::inout && array.overlaps(array.as_written());
}

// A tile that is run again must find its input as it was. An `inout` array is copied for that.
void refuse_overlaps(const Launch& launch) {
  launch.for_each_array([&](const BoundArray& array) {
    if (!is_written(array.role)) return;
    const BoundArray output = array.as_written();
    launch.for_each_array([&](const BoundArray& other) {
      if (!other.is_shared() || &other == &array) return;
      if ((!is_written_in_place(other) && other.overlaps(output)) ||
          other.as_written().overlaps(output)) {
        fail("an output overlaps another argument; give it a range of its own");
      }
    });
  });
}

Fd copy_of(const SharedFile& buffer, Interval bytes) {
  Fd copy = create_shared_memory(bytes.size());
  copy_bytes(Mapping::shared(buffer.fd.get(), bytes.end).bytes().subspan(bytes.begin),
             Mapping::shared(copy.get(), bytes.size()).bytes());
  return copy;
}

}  // namespace

void BufferExecutor::share(Client& client, ShareId id, Fd memfd) {
  // Workers map it once, and one that shrank would kill them with SIGBUS.
  constexpr int kFixedSize = F_SEAL_SHRINK | F_SEAL_GROW;
  const int seals = fcntl(memfd.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kFixedSize) != kFixedSize)
    fail("a buffer must be a memfd whose size is sealed");
  if (client.buffers_.size() == kMaxBuffersPerClient)
    fail("a client may have {} buffers at once", kMaxBuffersPerClient);
  const std::uint64_t bytes = inspect(memfd.get()).st_size;
  client.buffers_[id] = {workers_.share(std::move(memfd), ""), bytes};
}

void BufferExecutor::release(Client& client, ShareId id) {
  client.buffers_.erase(id);
  const auto has_it = [&](const auto& form) { return form.second->buffers.contains(id); };
  for (const auto& [device, lease] : leases_) {
    if (lease.client == &client && std::ranges::any_of(lease.forms, has_it))
      events_.report(LeaseGivenUp{device});
  }
}

void BufferExecutor::define(Client& client, KernelSource source) {
  if (client.kernels_.size() == kMaxKernelsPerClient)
    fail("a client may load {} kernels", kMaxKernelsPerClient);
  const std::string id = source.id();
  client.kernels_[id] = std::make_shared<KernelSource>(std::move(source));
}

ShareId BufferExecutor::share_of(const Buffers& buffers, const BoundArray& array, KernelRun& run) {
  const auto buffer = buffers.find(array.share);
  if (array.storage != BoundArray::Storage::buffer || buffer == buffers.end()) {
    fail("an argument lies in a buffer that has been released, or that is another client's");
  }
  const std::uint64_t size = buffer->second.bytes;
  if (array.offset > size || array.bytes() > size - array.offset) {
    fail("an argument of {} bytes at offset {} lies outside its buffer of {} bytes", array.bytes(),
         array.offset, size);
  }
  if (array.offset % size_of(part_of(array.dtype)) != 0)
    fail("an argument is not aligned for {}", name_of(array.dtype));
  return run.files.emplace_back(buffer->second.file)->id;
}

KernelRun BufferExecutor::bind(const Client& client, const Buffers& buffers, Launch launch,
                               std::optional<Api> api) {
  KernelRun run;
  for (const std::string& id : users_kernels(launch.kernel, launch.steps)) {
    const auto kernel = client.kernels_.find(id);
    if (kernel == client.kernels_.end()) fail("the kernel has not been loaded by this client");
    run.sources.insert(*kernel);
  }
  if (launch.geometry.has_grid()) adopt_block(launch, run.sources);
  for (Step& step : launch.steps ? std::span(launch.steps->steps) : std::span<Step>()) {
    if (auto* call = std::get_if<KernelCall>(&step)) adopt_block(*call, run.sources);
  }
  complete_launch(launch);
  for (BoundArgument& argument : launch.arguments) {
    auto* array = std::get_if<BoundArray>(&argument);
    if (array == nullptr ||
        (launch.steps && array->storage == BoundArray::Storage::zeros && array->role == Role::in))
      continue;
    if (array->role == Role::inout) array->to_share = share_of(buffers, array->as_written(), run);
    array->share = share_of(buffers, *array, run);
  }
  refuse_overlaps(launch);
  run.needs = KernelNeeds::of(launch, run.sources, api);
  run.launch = std::move(launch);
  return run;
}

void BufferExecutor::run(Client& client, RunOnBuffers request) {
  admit(client, client.buffers_, std::move(request), events_.new_work_ids(1));
  take_turns(client);
}

void BufferExecutor::prepare(Job& job, const Buffers& buffers, RunOnBuffers request) const {
  const Client& client = *job.client;
  check_timeout(request.timeout);
  const auto form = request.form != FormId{} && is_small_job(request.launch)
                        ? std::make_shared<Form>(Form{request})
                        : nullptr;
  job.run = bind(client, buffers, std::move(request.launch), request.api);
  const std::vector<Device>& devices = setup_.devices;
  const std::vector<DeviceIndex> allowed =
      allowed_devices(devices, identities_of(devices, request.devices), client.visible_);
  KernelRequest work = kernel_request(devices, kernel_devices(devices, allowed, job.run.needs),
                                      job.run.launch, job.run.needs, request.timeout);
  if (form) {
    work.lessee = client.number_;
    form->request.launch.for_each_array(
        [&](const BoundArray& array) { form->buffers.insert(*buffers.find(array.share)); });
  }
  job.form = form;
  job.terms = {work, kBufferExecutor, request.priority};
}

void BufferExecutor::admit(Client& client, const Buffers& buffers, RunOnBuffers request,
                           WorkId id) {
  const Ticket ticket = request.ticket;
  if (client.jobs_.size() == kMaxBufferJobsPerClient || client.jobs_.contains(ticket)) {
    const std::string reason =
        client.jobs_.contains(ticket)
            ? "that ticket is in use"
            : fmt::format("a client may have {} jobs under way", kMaxBufferJobsPerClient);
    return client.reply_(BufferJobEnded{ticket, JobState::failed, reason}, {});
  }
  client.order_.add(ticket, std::exchange(request.after, {}),
                    [&](Ticket earlier) { return is_awaitable(client, earlier); });
  client.jobs_.emplace(ticket, id);
  Job& job = jobs_.emplace(id, Job{&client, ticket}).first->second;
  try {
    prepare(job, buffers, std::move(request));
  } catch (const Error& error) {
    job.outcome = {ticket, JobState::failed, setup_.explain(error)};
  }
}

bool BufferExecutor::is_awaitable(const Client& client, Ticket ticket) {
  if (client.jobs_.contains(ticket)) return true;
  const std::optional<DeviceIndex> device = ring_with(client, ticket);
  if (device) events_.report(LeaseGivenUp{*device});
  return device.has_value();
}

void BufferExecutor::take_turns(Client& client) {
  while (const std::optional<JobOrder::Turn> turn = client.order_.take_turn()) {
    const WorkId id = client.jobs_.at(turn->job);
    Job& job = jobs_.at(id);
    if (turn->lacks_input && !job.outcome) {
      job.outcome = {job.ticket, JobState::skipped,
                     "an earlier job that was to write its input did not succeed"};
    }
    bool needs_copies = false;
    job.run.launch.for_each_array(
        [&](const BoundArray& array) { needs_copies |= is_written_in_place(array); });
    if (needs_copies && !job.outcome) {
      copy_inputs_and_enter(id);
    } else {
      enter(id);
    }
  }
}

void BufferExecutor::copy_inputs_and_enter(WorkId id) {
  struct Copy {
    std::size_t argument;
    std::shared_ptr<const SharedFile> buffer;
    Interval bytes;
    Fd made;
  };
  const auto copies = std::make_shared<std::vector<Copy>>();
  const KernelRun& run = jobs_.at(id).run;
  run.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (!is_written_in_place(array)) return;
    copies->push_back({i,
                       *std::ranges::find(run.files, array.share, &SharedFile::id),
                       {array.offset, array.offset + array.bytes()}});
  });
  loop_.in_background(
      [copies] {
        for (Copy& copy : *copies) copy.made = copy_of(*copy.buffer, copy.bytes);
      },
      [this, id, copies](const std::exception_ptr& error) {
        const auto found = jobs_.find(id);
        if (found == jobs_.end()) return;
        Job& job = found->second;
        Client& client = *job.client;
        if (error) job.outcome = {job.ticket, JobState::failed, what_of(error)};
        for (Copy& copy : error ? std::span<Copy>() : std::span(*copies)) {
          auto& array = std::get<BoundArray>(job.run.launch.arguments[copy.argument]);
          array.share = job.run.files.emplace_back(workers_.share(std::move(copy.made), ""))->id;
          array.offset = 0;
        }
        enter(id);
        take_turns(client);
      });
}

void BufferExecutor::enter(WorkId id) {
  Job& job = jobs_.at(id);
  if (job.outcome) return end(id, *job.outcome);
  job.is_in_queue = true;
  workers_.add_job(id, job.run);
  events_.report(
      Admitted{.work = id, .terms = std::move(job.terms), .caller = job.client->caller_});
}

void BufferExecutor::end(WorkId id, BufferJobEnded outcome) {
  const auto node = jobs_.extract(id);
  const Job& job = node.mapped();
  if (job.client == nullptr) return;
  job.client->jobs_.erase(job.ticket);
  job.client->order_.on_ended(job.ticket, outcome.state == JobState::succeeded);
  if (outcome.state == JobState::succeeded) outcome.steps = job.run.summary;
  outcome.reason = shortened(outcome.reason, kLongestReason);
  job.client->reply_(std::move(outcome), {});
}

void BufferExecutor::cancel(WorkId id) {
  Job& job = jobs_.at(id);
  if (job.is_in_queue) return events_.report(Cancelled{id});
  job.outcome = {job.ticket, JobState::cancelled};
}

void BufferExecutor::cancel(Client& client, Ticket ticket) {
  if (const auto job = client.jobs_.find(ticket); job != client.jobs_.end())
    return cancel(job->second);
  if (const std::optional<DeviceIndex> device = ring_with(client, ticket)) {
    leases_.at(*device).cancelled.insert(ticket);
    events_.report(LeaseGivenUp{*device, true});
  }
}

void BufferExecutor::cancel_all() {
  for (const auto& [id, job] : jobs_) cancel(id);
  for (const auto& [device, lease] : leases_) events_.report(LeaseGivenUp{device, true});
}

void BufferExecutor::disconnect(Client& client) {
  for (const auto& [ticket, id] : std::exchange(client.jobs_, {})) {
    Job& job = jobs_.at(id);
    job.client = nullptr;
    cancel(id);
    if (!job.is_in_queue) jobs_.erase(id);
  }
  for (auto& [device, lease] : leases_) {
    if (lease.client != &client) continue;
    lease.client = nullptr;
    events_.report(LeaseGivenUp{device, true});
  }
}

void BufferExecutor::close(AttemptId attempt, Close order) {
  workers_.remove_job(attempt.work);
  events_.report(AttemptEnded{attempt, order.outcome});
  const Job& job = jobs_.at(attempt.work);
  Client* client = job.client;
  end(attempt.work, {job.ticket, order.outcome, std::move(order.reason), std::move(order.shares),
                     std::move(order.warnings)});
  if (client != nullptr) take_turns(*client);
}

}  // namespace gpuherd
