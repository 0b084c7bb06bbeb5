#include "gpuherd/agent/kernel/file_runner.hpp"

#include "gpuherd/common/arrays/output_file.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/scheduling/job_requests.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kPatience{3};
constexpr Seconds kLookAgain{0.02};
constexpr const char* kNoAnswer = "its files do not answer; its outputs may still appear";

std::string draft_tag(const JobDescription& job) {
  return fmt::format("{}/{}", job.origin->token, job.id.value);
}

// Rows from before and after a change would make an output that fits neither.
void check_inputs_unchanged(const FilePlan& plan, const KernelRun& run) {
  for (std::size_t i = 0; i < plan.files.size(); ++i) {
    const PlannedFile& file = plan.files[i];
    if (!file.is_output && version_of(run.files[i]->fd.get()) != file.version)
      fail("{} was changed while the job was reading it", file.path);
  }
}

std::vector<std::string> outputs_of(const JobDescription& job) {
  std::vector<std::string> paths;
  for (const Argument& argument : std::get<KernelWork>(job.spec.work).arguments) {
    const auto* file = std::get_if<FileArray>(&argument);
    if (file != nullptr && !file->written_to().empty()) paths.push_back(file->written_to());
  }
  return paths;
}

AttemptResult result_of(const KernelRun& run) {
  AttemptResult result;
  if (!run.summary) return result;
  const StepsSummary& summary = *run.summary;
  result.result = fmt::format(
      R"({{"repeats":{},"reached_until":{},"exchanged_bytes":{},"divisions":{},"direct":{}}})",
      summary.repeats, summary.reached_until, summary.exchanged_bytes, summary.divisions,
      summary.direct);
  return result;
}

}  // namespace

void FileRunner::start(AttemptId attempt, const Start& /*order*/, JobDescription description) {
  const Handle job = jobs_[attempt.work] =
      std::make_shared<Job>(Job{attempt, std::move(description)});
  const auto earlier = ended_.find(job->description.id);
  open_files(job, earlier != ended_.end() ? earlier->second : std::weak_ptr<Job>());
}

// An earlier attempt's drafts have the same names, and it may yet get to remove them.
void FileRunner::open_files(const Handle& job, const std::weak_ptr<Job>& earlier) {
  if (!earlier.expired()) {
    return job->timer.emplace(loop_).set(kLookAgain, [this, weak = std::weak_ptr(job), earlier] {
      loop_.post([=, this] {
        if (const Handle alive = weak.lock()) open_files(alive, earlier);
      });
    });
  }
  loop_.in_background(
      [job] {
        const JobDescription& described = job->description;
        job->plan = plan_files(std::get<KernelWork>(described.spec.work));
        for (PlannedFile& file : job->plan.files) {
          if (file.is_output)
            file.fd = create_draft(file.path, draft_tag(described), file.layout,
                                   described.origin->submitter.umask);
        }
      },
      [this, job](const std::exception_ptr& error) {
        try {
          if (error) std::rethrow_exception(error);
          if (job->stage == Stage::opening) return on_opened(job);
          discard(job, JobState::cancelled, "");
        } catch (const std::exception& cause) {
          if (job->stage == Stage::opening) discard(job, JobState::failed, cause.what());
        }
      });
}

void FileRunner::on_opened(const Handle& job) {
  const JobDescription& described = job->description;
  KernelRun& run =
      job->run = {.job = described.id, .launch = job->plan.launch, .sources = described.kernels};
  for (PlannedFile& file : job->plan.files) {
    auto& array = std::get<BoundArray>(run.launch.arguments[file.argument]);
    const bool is_second = file.is_output && array.role == Role::inout;
    (is_second ? array.to_share : array.share) =
        run.files.emplace_back(workers_.share(std::move(file.fd), file.path))->id;
    (is_second ? array.to_offset : array.offset) = file.layout.data_offset;
  }
  run.needs =
      KernelNeeds::of(run.launch, run.sources, std::get<KernelWork>(described.spec.work).api);

  const std::vector<Device>& devices = setup_.devices;
  Constraints where = constraints_of(described.spec, described.origin->visible_devices);
  where.able_to_run = run.needs;
  const DeviceSet able = kernel_devices(devices, where);
  const KernelRequest request =
      kernel_request(devices, able, run.launch, run.needs, described.spec.timeout);
  AttemptProgressed opened{job->attempt, request.rows};
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (able[device] && !run.needs.is_exact_on(devices[device]))
      opened.warnings.push_back(fmt::format("{} cannot round float32 {} correctly",
                                            devices[device].id,
                                            find_built_in(run.launch.kernel)->results));
  }
  job->stage = Stage::computing;
  workers_.add_job(job->attempt.work, run);
  events_.report(std::move(opened));
  tiles_.jobs().on_opened(job->attempt.work, request);
}

void FileRunner::close(CloseKernelJob order, std::vector<Share> shares) {
  const auto found = jobs_.find(order.job);
  if (found == jobs_.end()) return;
  const Handle job = found->second;
  events_.report(AttemptProgressed{
      .attempt = job->attempt, .shares = std::move(shares), .warnings = std::move(order.warnings)});
  if (job->stage != Stage::computing) return end(job, order.outcome, order.reason);
  workers_.remove_job(order.job);
  if (order.outcome == JobState::succeeded) return seal(job);
  discard(job, order.outcome, order.reason);
}

void FileRunner::seal(const Handle& job) {
  job->stage = Stage::closing;
  limit_closing(job);
  loop_.in_background(
      [job, sync = setup_.settings.fsync] {
        check_inputs_unchanged(job->plan, job->run);
        for (std::size_t i = 0; i < job->plan.files.size(); ++i) {
          const SharedFile& file = *job->run.files[i];
          if (job->plan.files[i].is_output)
            seal_draft(file.fd.get(), file.path, draft_tag(job->description), sync);
        }
      },
      [this, job](const std::exception_ptr& error) {
        if (error || job->stage == Stage::ended)
          return discard(job, JobState::failed, what_of(error));
        events_.report(SealChanged{job->attempt, true});
      });
}

void FileRunner::recover(AttemptId attempt, const Recover& order, JobDescription description) {
  Handle& known = jobs_[attempt.work];
  if (!known) known = std::make_shared<Job>(Job{attempt, std::move(description), Stage::closing});
  const Handle job = known;
  if (!job->timer) limit_closing(job);
  if (order.sealed) return publish(job);
  discard(job, job->failure.empty() ? JobState::running : JobState::failed, job->failure);
}

void FileRunner::publish(const Handle& job) {
  loop_.in_background(
      [job, sync = setup_.settings.fsync] {
        for (const std::string& path : outputs_of(job->description))
          publish_draft(path, draft_tag(job->description), sync);
      },
      [this, job](const std::exception_ptr& error) {
        if (!error) return end(job, JobState::succeeded, "");
        // Without its drafts, a sealed job would pass for one that has been published.
        job->failure = what_of(error);
        events_.report(SealChanged{job->attempt, false});
      });
}

void FileRunner::discard(const Handle& job, JobState outcome, const std::string& reason) {
  if (job->stage != Stage::ended) {
    job->stage = Stage::closing;
    // What is to start over must wait: its new drafts would be taken for these.
    if (is_finished(outcome)) end_soon(job, outcome, reason);
  }
  loop_.in_background(
      [job] {
        for (const std::string& path : outputs_of(job->description))
          discard_draft(path, draft_tag(job->description));
      },
      [this, job, outcome, reason](const std::exception_ptr& /*error*/) {
        end(job, outcome, reason);
      });
}

void FileRunner::stop(AttemptId attempt) {
  const auto job = jobs_.find(attempt.work);
  if (job == jobs_.end()) return events_.report(AttemptEnded{attempt, JobState::queued});
  tiles_.jobs().stop(attempt.work, JobState::cancelled, "", EventLoop::now());
  if (job->second->stage == Stage::closing && !job->second->ends_soon)
    end_soon(job->second, JobState::lost, kNoAnswer);
}

void FileRunner::end_soon(const Handle& job, JobState outcome, const std::string& reason) {
  job->ends_soon = true;
  end_after(kPatience, job, outcome, reason);
}

// The tile scheduler's clock for the job has stopped with its last tile.
void FileRunner::limit_closing(const Handle& job) {
  job->timer.reset();
  if (const auto timeout = job->description.spec.timeout)
    end_after(*timeout + kPatience, job, JobState::lost, kNoAnswer);
}

void FileRunner::end_after(Seconds time, const Handle& job, JobState outcome,
                           const std::string& reason) {
  job->timer.emplace(loop_).set(time, [this, weak = std::weak_ptr(job), outcome, reason] {
    if (const Handle alive = weak.lock()) end(alive, outcome, reason);
  });
}

void FileRunner::end(const Handle& job, JobState outcome, const std::string& reason) {
  if (std::exchange(job->stage, Stage::ended) == Stage::ended) return;
  events_.report(
      AttemptEnded{job->attempt, outcome, reason,
                   outcome == JobState::succeeded ? result_of(job->run) : AttemptResult{}});
  jobs_.erase(job->attempt.work);
  std::erase_if(ended_, [](const auto& entry) { return entry.second.expired(); });
  ended_.try_emplace(job->description.id, job);
}

}  // namespace gpuherd
