#include "gpuherd/model/jobs/job_environment.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr const char* kQueue = "GPUHERD_JOB_QUEUE";
constexpr const char* kKey = "GPUHERD_JOB_KEY";
constexpr const char* kDepth = "GPUHERD_JOB_DEPTH";
constexpr const char* kOwnMask = "GPUHERD_JOB_MASK";
constexpr const char* kSubmittersMask = "GPUHERD_SUBMITTER_MASK";

std::string mask_as_text(const Environment& environment) {
  return join(visibility_mask(environment).entries, ";");
}

std::uint64_t number_in(const Environment& environment, const char* name,
                        const StateFolder& queue) {
  if (environment.get(kQueue) != queue.path()) return 0;
  return parse_digits(split(environment.get(name).value_or(""), ':').front()).value_or(0);
}

}  // namespace

std::string job_key(JobId job, const std::string& submission_token) {
  return std::to_string(job.value) + ":" + digest(submission_token);
}

std::string job_key_in(const Environment& environment) {
  return environment.get(kKey).value_or("");
}

void name_attempt(Environment& job, const std::string& key, JobId id, std::uint32_t attempt) {
  job.set(kKey, key);
  job.set("GPUHERD_JOB_ID", std::to_string(id.value));
  job.set("GPUHERD_ATTEMPT", std::to_string(attempt));
}

void mark_as_job(Environment& job, const Environment& submitter, const StateFolder& queue) {
  job.set(kQueue, queue.path());
  job.set(kDepth, std::to_string(nesting_depth(submitter, queue) + 1));
  job.set(kOwnMask, digest(mask_as_text(job)));
  job.set(kSubmittersMask, mask_as_text(submitter));
}

bool describes_session(std::string_view name) {
  return std::ranges::any_of(
             std::array{"SLURM", "PBS_", "LSB_", "LSF_", "GPUHERD_", "SSH_", "DBUS_"},
             [&](const char* start) { return name.starts_with(start); }) ||
         is_among(name, {"HOSTNAME", "HOST", "TMPDIR", "XDG_RUNTIME_DIR", "DISPLAY"});
}

bool describes_software(std::string_view name) {
  return std::ranges::any_of(std::array{"LD_",
                                        "CONDA_",
                                        "_CONDA_",
                                        "MAMBA_EXE",
                                        "MAMBA_ROOT_PREFIX",
                                        "XDG_",
                                        "NVIDIA_VISIBLE_DEVICES",
                                        "NVIDIA_DRIVER_CAPABILITIES",
                                        "NVIDIA_REQUIRE_",
                                        "APPTAINER",
                                        "SINGULARITY",
                                        "CONTAINERS_",
                                        "CONTAINER_HOST",
                                        "CONTAINER_CONNECTION",
                                        "DOCKER_",
                                        "LMOD_",
                                        "MODULEPATH",
                                        "MODULESHOME",
                                        "MODULES_",
                                        "PYENV_",
                                        "LC_"},
                             [&](const char* start) { return name.starts_with(start); }) ||
         is_among(name, {"PATH", "HOME", "SHELL", "TMPDIR", "LANG", "PYTHONPATH", "PYTHONHOME",
                         "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH", "LIBRARY_PATH", "CPATH",
                         "BASH_ENV", "SSL_CERT_FILE", "SSL_CERT_DIR", "_"});
}

JobId enclosing_job(const Environment& environment, const StateFolder& queue) {
  return {number_in(environment, kKey, queue)};
}

std::uint32_t nesting_depth(const Environment& environment, const StateFolder& queue) {
  return static_cast<std::uint32_t>(number_in(environment, kDepth, queue));
}

Environment with_submitters_mask(Environment environment, const StateFolder& queue) {
  if (environment.get(kQueue) != queue.path() ||
      environment.get(kOwnMask) != digest(mask_as_text(environment)))
    return environment;
  Environment mask{split(environment.get(kSubmittersMask).value_or(""), ';')};
  std::erase(mask.entries, "");
  return with_mask(std::move(environment), mask);
}

}  // namespace gpuherd
