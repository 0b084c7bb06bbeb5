#include "gpuherd/agent/kernel/buffer_jobs.hpp"

#include <fcntl.h>

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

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

BufferJobs::BufferJobs(const Setup& setup, EventLoop& loop, EventSink& events, TileScheduler& tiles,
                       Workers& workers)
    : setup_(setup),
      loop_(loop),
      events_(events),
      tiles_(tiles),
      workers_(workers),
      rings_(setup, events, tiles, workers, [this](BufferClient& client, const auto& leftovers) {
        admit_leftovers(client, leftovers);
      }) {}

void BufferJobs::share(BufferClient& client, ShareId id, Fd memfd) {
  // Workers map it once, and one that shrank would kill them with SIGBUS.
  constexpr int kFixedSize = F_SEAL_SHRINK | F_SEAL_GROW;
  const int seals = fcntl(memfd.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kFixedSize) != kFixedSize)
    fail("a buffer must be a memfd whose size is sealed");
  if (client.buffers.size() == kMaxBuffersPerClient)
    fail("a client may have {} buffers at once", kMaxBuffersPerClient);
  const std::uint64_t bytes = inspect(memfd.get()).st_size;
  client.buffers[id] = {workers_.share(std::move(memfd), ""), bytes};
}

void BufferJobs::release(BufferClient& client, ShareId id) {
  client.buffers.erase(id);
  rings_.on_buffer_released(client, id);
}

void BufferJobs::define(BufferClient& client, KernelSource source) {
  if (client.kernels.size() == kMaxKernelsPerClient)
    fail("a client may load {} kernels", kMaxKernelsPerClient);
  const std::string id = source.id();
  client.kernels[id] = std::make_shared<KernelSource>(std::move(source));
}

namespace {

ShareId share_of(const SharedBuffers& buffers, const BoundArray& array, KernelRun& run) {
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

KernelRun bind(const BufferClient& client, const SharedBuffers& buffers, Launch launch,
               std::optional<Api> api) {
  KernelRun run;
  for (const std::string& id : users_kernels(launch.kernel, launch.steps)) {
    const auto kernel = client.kernels.find(id);
    if (kernel == client.kernels.end()) fail("the kernel has not been loaded by this client");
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

}  // namespace

void BufferJobs::run(BufferClient& client, RunOnBuffers request) {
  admit(client, client.buffers, std::move(request), events_.new_work_ids(1));
  take_turns(client);
}

void BufferJobs::prepare(Job& job, const SharedBuffers& buffers, RunOnBuffers request) const {
  const BufferClient& client = *job.client;
  check_timeout(request.timeout);
  const auto form = request.form != FormId{} && is_small_job(request.launch)
                        ? std::make_shared<JobForm>(JobForm{request})
                        : nullptr;
  job.run = bind(client, buffers, std::move(request.launch), request.api);
  const std::vector<Device>& devices = setup_.devices;
  const Constraints where{.devices = identities_of(devices, request.devices),
                          .visible = client.visible,
                          .able_to_run = job.run.needs};
  KernelRequest work = kernel_request(devices, kernel_devices(devices, where), job.run.launch,
                                      job.run.needs, request.timeout);
  work.caller = client.caller();
  work.is_part_of_running_job = work.caller != AllocationId{};
  if (work.is_part_of_running_job && !tiles_.fits_beside(work, {work.caller}))
    fail(
        "it would wait for ever for the device that its own job holds; give that job --gpus 0, or "
        "another card for its kernels");
  if (form) {
    work.lessee = client.number;
    form->request.launch.for_each_array(
        [&](const BoundArray& array) { form->buffers.insert(*buffers.find(array.share)); });
  }
  job.form = form;
  job.request = std::move(work);
  job.priority = request.priority;
}

void BufferJobs::admit(BufferClient& client, const SharedBuffers& buffers, RunOnBuffers request,
                       WorkId id) {
  const Ticket ticket = request.ticket;
  if (client.jobs.size() == kMaxBufferJobsPerClient || client.jobs.contains(ticket)) {
    const std::string reason =
        client.jobs.contains(ticket)
            ? "that ticket is in use"
            : fmt::format("a client may have {} jobs under way", kMaxBufferJobsPerClient);
    return client.reply(BufferJobEnded{ticket, JobState::failed, reason}, {});
  }
  client.order.add(ticket, std::exchange(request.after, {}),
                   [&](Ticket earlier) { return is_awaitable(client, earlier); });
  client.jobs.emplace(ticket, id);
  Job& job = jobs_.emplace(id, Job{&client, ticket}).first->second;
  try {
    prepare(job, buffers, std::move(request));
  } catch (const Error& error) {
    job.outcome = {ticket, JobState::failed, setup_.explain(error)};
  }
}

bool BufferJobs::is_awaitable(const BufferClient& client, Ticket ticket) {
  return client.jobs.contains(ticket) || rings_.await(client, ticket);
}

void BufferJobs::admit_leftovers(BufferClient& client,
                                 const std::vector<LeasedRings::Leftover>& leftovers) {
  for (const auto& [id, job, form, is_cancelled] : leftovers) {
    if (is_cancelled || !form) {
      client.order.on_ended(job.ticket, false);
      client.reply(is_cancelled
                       ? BufferJobEnded{job.ticket, JobState::cancelled}
                       : BufferJobEnded{job.ticket, JobState::failed, "its ring has been damaged"},
                   {});
      continue;
    }
    RunOnBuffers request = form->request;
    request.ticket = job.ticket;
    // With other rows it would give the form another limit than the client knows.
    request.form = {};
    job.fill_in(request.launch);
    admit(client, form->buffers, std::move(request), id);
  }
  client.order.on_ring_closed([&](Ticket ticket) { return is_awaitable(client, ticket); });
  take_turns(client);
}

void BufferJobs::carry_out(const LeaseForm& order) {
  const Job& job = jobs_.at(order.job);
  rings_.lease(order, job.client, job.form, job.run);
}

void BufferJobs::take_turns(BufferClient& client) {
  while (const std::optional<JobOrder::Turn> turn = client.order.take_turn()) {
    const WorkId id = client.jobs.at(turn->job);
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

void BufferJobs::copy_inputs_and_enter(WorkId id) {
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
        BufferClient& client = *job.client;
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

void BufferJobs::enter(WorkId id) {
  Job& job = jobs_.at(id);
  if (job.outcome) return end(id, *job.outcome);
  job.is_scheduled = true;
  workers_.add_job(id, job.run);
  tiles_.jobs().add(id, {job.priority, id.value}, job.request);
}

void BufferJobs::end(WorkId id, BufferJobEnded outcome) {
  const auto node = jobs_.extract(id);
  const Job& job = node.mapped();
  if (job.client == nullptr) return;
  job.client->jobs.erase(job.ticket);
  job.client->order.on_ended(job.ticket, outcome.state == JobState::succeeded);
  if (outcome.state == JobState::succeeded) outcome.steps = job.run.summary;
  outcome.reason = shortened(outcome.reason, kLongestReason);
  job.client->reply(std::move(outcome), {});
}

void BufferJobs::cancel(WorkId id) {
  Job& job = jobs_.at(id);
  if (job.is_scheduled) return tiles_.jobs().stop(id, JobState::cancelled, "", EventLoop::now());
  job.outcome = {job.ticket, JobState::cancelled};
}

void BufferJobs::cancel(BufferClient& client, Ticket ticket) {
  if (const auto job = client.jobs.find(ticket); job != client.jobs.end())
    return cancel(job->second);
  rings_.cancel(client, ticket);
}

void BufferJobs::cancel_all() {
  for (const auto& [id, job] : jobs_) cancel(id);
  rings_.cancel_all();
}

void BufferJobs::disconnect(BufferClient& client) {
  for (const auto& [ticket, id] : std::exchange(client.jobs, {})) {
    Job& job = jobs_.at(id);
    job.client = nullptr;
    cancel(id);
    if (!job.is_scheduled) jobs_.erase(id);
  }
  rings_.on_client_left(client);
}

void BufferJobs::close(CloseKernelJob order, std::vector<Share> shares) {
  workers_.remove_job(order.job);
  const Job& job = jobs_.at(order.job);
  BufferClient* client = job.client;
  end(order.job, {job.ticket, order.outcome, std::move(order.reason), std::move(shares),
                  std::move(order.warnings)});
  if (client != nullptr) take_turns(*client);
}

}  // namespace gpuherd
