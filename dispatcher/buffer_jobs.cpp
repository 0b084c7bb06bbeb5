#include "gpuherd/dispatcher/buffer_jobs.hpp"

#include <fcntl.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/dispatcher/file_jobs.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestReason = 4000;

// A tile that is run again must find its input as it was.
void refuse_overlaps(const Launch& launch) {
  launch.for_each_array([&](const BoundArray& output) {
    if (output.role != Role::out) return;
    launch.for_each_array([&](const BoundArray& other) {
      if (&other != &output && other.overlaps(output)) {
        fail("an output overlaps another argument; give it a range of its own");
      }
    });
  });
}

}  // namespace

void BufferJobs::share(Client& client, ShareId id, Fd memfd) {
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

void BufferJobs::define(Client& client, KernelSource source) {
  if (client.kernels_.size() == kMaxKernelsPerClient)
    fail("a client may load {} kernels", kMaxKernelsPerClient);
  const std::string id = source.id();
  client.kernels_[id] = std::make_shared<KernelSource>(std::move(source));
}

KernelRun BufferJobs::bind(const Client& client, RunOnBuffers& request) {
  KernelRun run{std::move(request.launch)};
  check_launch(run.launch);
  for (BoundArgument& argument : run.launch.arguments) {
    auto* array = std::get_if<BoundArray>(&argument);
    if (array == nullptr) continue;
    const auto buffer = client.buffers_.find(array->share);
    if (array->storage != BoundArray::Storage::buffer || buffer == client.buffers_.end()) {
      fail("an argument lies in a buffer that has been released, or that is another client's");
    }
    const std::uint64_t size = buffer->second.bytes;
    if (array->offset > size || array->bytes() > size - array->offset) {
      fail("an argument of {} bytes at offset {} lies outside its buffer of {} bytes",
           array->bytes(), array->offset, size);
    }
    if (array->offset % size_of(array->dtype) != 0)
      fail("an argument is not aligned for {}", name_of(array->dtype));
    array->share = run.files.emplace_back(buffer->second.file)->id;
  }
  refuse_overlaps(run.launch);

  if (!run.launch.is_built_in()) {
    const auto kernel = client.kernels_.find(run.launch.kernel);
    if (kernel == client.kernels_.end()) fail("the kernel has not been loaded by this client");
    run.source = kernel->second;
  }
  run.needs = KernelNeeds::of(run.launch, run.source.get(), request.api);
  return run;
}

void BufferJobs::run(Client& client, RunOnBuffers request) {
  try {
    if (client.jobs_.size() == kMaxBufferJobsPerClient) {
      fail("a client may have {} jobs under way", kMaxBufferJobsPerClient);
    }
    if (client.jobs_.contains(request.ticket)) fail("that ticket is in use");
    check_timeout(request.timeout);
    KernelRun run = bind(client, request);
    const std::vector<Device>& devices = core_.site.devices;
    const std::vector<DeviceIndex> allowed =
        allowed_devices(devices, identities_of(devices, request.devices), client.visible_);
    const KernelRequest work = kernel_request(
        run.launch, run.needs, kernel_devices(devices, allowed, run.needs), request.timeout);

    if (client.caller_ != JobId{} &&
        !core_.scheduler.commands().room_beside({client.caller_}).admits(work)) {
      fail(
          "it would wait for ever for the device that its own program holds as job {}; give that "
          "job --memory, or --gpus 0",
          client.caller_.value);
    }
    const JobId id = ++last_id_;
    jobs_.emplace(id, Job{&client, request.ticket, std::move(run)});
    client.jobs_.emplace(request.ticket, id);
    core_.scheduler.add(id, {work, request.priority, 0, 0});
    core_.scheduler.release(id, {});
  } catch (const Error& error) {
    client.reply_(BufferJobEnded{request.ticket, JobState::failed,
                                 shortened(core_.site.explain(error), kLongestReason)});
  }
}

void BufferJobs::cancel(const Client& client, Ticket ticket) {
  const auto job = client.jobs_.find(ticket);
  if (job != client.jobs_.end()) core_.scheduler.cancel(job->second, EventLoop::now());
}

void BufferJobs::disconnect(Client& client) {
  for (const auto& [ticket, id] : std::exchange(client.jobs_, {})) {
    jobs_.at(id).client = nullptr;
    core_.scheduler.cancel(id, EventLoop::now());
  }
}

void BufferJobs::close(CloseKernelJob order) {
  Job& job = jobs_.at(order.job);
  workers_.finish(order.job, job.run);
  job.shares = name_shares(core_.site.devices, order.shares);
  core_.scheduler.on_attempt_ended({order.job, order.attempt}, order.outcome,
                                   std::move(order.reason));
}

void BufferJobs::on_ended(const JobEnded& ended) {
  const auto node = jobs_.extract(ended.job);
  Job& job = node.mapped();
  if (job.client == nullptr) return;
  job.client->jobs_.erase(job.ticket);
  job.client->reply_(BufferJobEnded{
      job.ticket, ended.state, shortened(ended.reason, kLongestReason), std::move(job.shares)});
}

}  // namespace gpuherd
