#include "gpuherd/dispatcher/executors/buffer_executor.hpp"

#include <fcntl.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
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

// A tile that is run again must find its input as it was.
void refuse_overlaps(const Launch& launch) {
  launch.for_each_array([&](const BoundArray& array) {
    if (!is_written(array.role)) return;
    const BoundArray output = array.as_written();
    launch.for_each_array([&](const BoundArray& other) {
      if (!other.is_shared()) return;
      if ((is_read(other.role) && other.overlaps(output)) ||
          (&other != &array && other.as_written().overlaps(output))) {
        fail("an output overlaps another argument; give it a range of its own");
      }
    });
  });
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
  for (const auto& [device, lease] : leases_) {
    if (request.ends_leases && lease.client == &client) events_.report(LeaseGivenUp{device});
  }
  admit(client, client.buffers_, std::move(request), events_.new_work_ids(1));
}

void BufferExecutor::admit(Client& client, const Buffers& buffers, RunOnBuffers request,
                           WorkId id) {
  try {
    if (client.jobs_.size() == kMaxBufferJobsPerClient) {
      fail("a client may have {} jobs under way", kMaxBufferJobsPerClient);
    }
    if (client.jobs_.contains(request.ticket)) fail("that ticket is in use");
    check_timeout(request.timeout);
    const auto form = request.form != FormId{} && is_small_job(request.launch)
                          ? std::make_shared<Form>(Form{request})
                          : nullptr;
    KernelRun run = bind(client, buffers, std::move(request.launch), request.api);
    const std::vector<Device>& devices = setup_.devices;
    const std::vector<DeviceIndex> allowed =
        allowed_devices(devices, identities_of(devices, request.devices), client.visible_);
    KernelRequest work = kernel_request(devices, kernel_devices(devices, allowed, run.needs),
                                        run.launch, run.needs, request.timeout);
    if (form) {
      work.lessee = client.number_;
      form->request.launch.for_each_array(
          [&](const BoundArray& array) { form->buffers.insert(*buffers.find(array.share)); });
    }

    workers_.add_job(
        id,
        jobs_.emplace(id, Job{&client, request.ticket, std::move(run), form}).first->second.run);
    client.jobs_.emplace(request.ticket, id);
    events_.report(Admitted{
        .work = id, .terms = {work, kBufferExecutor, request.priority}, .caller = client.caller_});
  } catch (const Error& error) {
    client.reply_(BufferJobEnded{request.ticket, JobState::failed,
                                 shortened(setup_.explain(error), kLongestReason)},
                  {});
  }
}

void BufferExecutor::cancel(const Client& client, Ticket ticket) {
  const auto job = client.jobs_.find(ticket);
  job != client.jobs_.end() ? events_.report(Cancelled{job->second})
                            : cancel_in_rings(client, ticket);
}

void BufferExecutor::cancel_all() {
  for (const auto& [id, job] : jobs_) events_.report(Cancelled{id});
  for (const auto& [device, lease] : leases_) events_.report(LeaseGivenUp{device, true});
}

void BufferExecutor::disconnect(Client& client) {
  for (const auto& [ticket, id] : std::exchange(client.jobs_, {})) {
    jobs_.at(id).client = nullptr;
    events_.report(Cancelled{id});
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
  const auto node = jobs_.extract(attempt.work);
  const Job& job = node.mapped();
  if (job.client == nullptr) return;
  job.client->jobs_.erase(job.ticket);
  if (job.run.summary && order.outcome == JobState::succeeded)
    job.client->reply_(StepsEnded{job.ticket, *job.run.summary}, {});
  job.client->reply_(
      BufferJobEnded{job.ticket, order.outcome, shortened(order.reason, kLongestReason),
                     std::move(order.shares)},
      {});
}

}  // namespace gpuherd
