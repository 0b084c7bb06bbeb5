#include "gpuherd/dispatcher/file_jobs.hpp"

#include "gpuherd/common/arrays/output_file.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

std::string draft_tag(const SubmissionRecord& origin, JobId job) {
  return fmt::format("{}/{}", origin.token, job.value);
}

// Rows from before and after a change would make an output that fits neither.
void check_inputs_unchanged(const FilePlan& plan, const KernelRun& run) {
  for (std::size_t i = 0; i < plan.files.size(); ++i) {
    const PlannedFile& file = plan.files[i];
    if (file.role != Role::out && version_of(run.files[i]->fd.get()) != file.version)
      fail("{} was changed while the job was reading it", file.path);
  }
}

std::vector<std::string> outputs_of(const JobSpec& spec) {
  std::vector<std::string> paths;
  for (const Argument& argument : std::get<KernelWork>(spec.work).arguments) {
    const auto* file = std::get_if<FileArray>(&argument);
    if (file != nullptr && file->role == Role::out) paths.push_back(file->path);
  }
  return paths;
}

}  // namespace

std::vector<Share> name_shares(const std::vector<Device>& devices,
                               const std::vector<RowsOnDevice>& shares) {
  std::vector<Share> named;
  named.reserve(shares.size());
  for (const RowsOnDevice& share : shares) named.push_back({devices[share.device].id, share.rows});
  return named;
}

void FileJobs::open(const OpenFiles& order) {
  const Attempt attempt{order.job, order.attempt};
  begin_attempt(core_.ledger, attempt);
  try {
    const auto job = std::make_shared<Job>(
        Job{attempt, core_.store.spec(order.job), core_.store.submission_of(order.job)});
    const auto& work = std::get<KernelWork>(job->spec.work);
    if (work.kernel != kSquareRoot)
      job->run.source = std::make_shared<KernelSource>(core_.store.kernel(work.kernel));
    jobs_[order.job] = job;
    core_.ledger.after_commit([this, job] { begin(job); });
  } catch (const Error& error) {
    core_.scheduler.on_open_failed(order.job, error.what());
  }
}

void FileJobs::begin(const std::shared_ptr<Job>& job) {
  core_.loop.in_background(
      [job] {
        job->plan = plan_files(std::get<KernelWork>(job->spec.work));
        for (PlannedFile& file : job->plan.files) {
          if (file.role != Role::out) continue;
          file.fd = create_draft(file.path, draft_tag(*job->origin, job->attempt.job), file.layout,
                                 job->origin->submitter.umask);
        }
      },
      [this, job](const std::exception_ptr& error) {
        try {
          if (error) std::rethrow_exception(error);
          on_opened(*job);
        } catch (const std::exception& cause) {
          core_.scheduler.on_open_failed(job->attempt.job, cause.what());
        }
      });
}

void FileJobs::on_opened(Job& job) {
  KernelRun& run = job.run;
  run.launch = job.plan.launch;
  for (PlannedFile& file : job.plan.files) {
    auto& array = std::get<BoundArray>(run.launch.arguments[file.argument]);
    array.share = run.files.emplace_back(workers_.share(std::move(file.fd), file.path))->id;
    array.offset = file.layout.data_offset;
  }
  run.needs =
      KernelNeeds::of(run.launch, run.source.get(), std::get<KernelWork>(job.spec.work).api);

  const std::vector<Device>& devices = core_.site.devices;
  const DeviceSet able = kernel_devices(
      devices, allowed_devices(devices, job.spec.devices, job.origin->visible_devices), run.needs);
  JobReport& report = core_.ledger.edit(job.attempt.job).report;
  report.rows = run.launch.rows();
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (!able[device] || run.needs.is_exact_on(devices[device])) continue;
    report.warnings.push_back(devices[device].id + " cannot round float32 square roots correctly");
  }
  core_.scheduler.on_opened(job.attempt.job,
                            kernel_request(run.launch, run.needs, able, job.spec.timeout));
}

void FileJobs::close(const CloseKernelJob& order) {
  const auto found = jobs_.find(order.job);
  if (found == jobs_.end()) {
    end({order.job, order.attempt}, order.outcome, order.reason);
    return;
  }
  const std::shared_ptr<Job> job = found->second;
  workers_.finish(order.job, job->run);
  JobReport& report = core_.ledger.edit(order.job).report;
  report.shares = name_shares(core_.site.devices, order.shares);
  for (const Share& share : report.shares) report.devices.push_back(share.device);
  if (order.outcome != JobState::succeeded) {
    abandon(job, order.outcome, order.reason);
    return;
  }
  core_.loop.in_background(
      [job, sync = core_.site.settings.fsync] {
        check_inputs_unchanged(job->plan, job->run);
        for (std::size_t i = 0; i < job->plan.files.size(); ++i) {
          if (job->plan.files[i].role != Role::out) continue;
          const SharedFile& file = *job->run.files[i];
          seal_draft(file.fd.get(), file.path, draft_tag(*job->origin, job->attempt.job), sync);
        }
      },
      [this, job](const std::exception_ptr& error) {
        if (error) return abandon(job, JobState::failed, what_of(error));
        core_.ledger.edit(job->attempt.job).sealed = true;
        core_.ledger.after_commit([this, job] { publish(job); });
      });
}

void FileJobs::publish(const std::shared_ptr<Job>& job) {
  core_.loop.in_background(
      [job, sync = core_.site.settings.fsync] {
        for (const std::string& path : outputs_of(job->spec)) {
          publish_draft(path, draft_tag(*job->origin, job->attempt.job), sync);
        }
      },
      [this, job](const std::exception_ptr& error) {
        if (!error) return end(job->attempt, JobState::succeeded, "");
        // Without its drafts, a sealed job would pass for one that has been published.
        core_.ledger.edit(job->attempt.job).sealed = false;
        core_.ledger.after_commit(
            [this, job, error] { abandon(job, JobState::failed, what_of(error)); });
      });
}

void FileJobs::abandon(const std::shared_ptr<Job>& job, JobState outcome,
                       const std::string& reason) {
  core_.loop.in_background(
      [job] {
        for (const std::string& path : outputs_of(job->spec))
          discard_draft(path, draft_tag(*job->origin, job->attempt.job));
      },
      [this, job, outcome, reason](const std::exception_ptr& /*error*/) {
        end(job->attempt, outcome, reason);
      });
}

void FileJobs::end(Attempt attempt, JobState outcome, const std::string& reason) {
  jobs_.erase(attempt.job);
  core_.scheduler.on_attempt_ended(attempt, outcome, reason);
}

bool FileJobs::recover(const JobRecord& record, const JobSpec& spec) {
  const std::string tag = draft_tag(*core_.store.submission_of(record.report.id), record.report.id);
  for (const std::string& path : outputs_of(spec)) {
    record.sealed ? publish_draft(path, tag, core_.site.settings.fsync) : discard_draft(path, tag);
  }
  return record.sealed;
}

}  // namespace gpuherd
