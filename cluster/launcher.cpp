#include "gpuherd/cluster/launcher.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

struct Launcher {
  const char* name;
  const char* marker;
  const char* rank;
  const char* size;
};

// Innermost first: an sbatch script has SLURM_LOCALID too, and mpirun's ranks inherit it.
constexpr std::array<Launcher, 8> kLaunchers{{
    {"torchrun", "TORCHELASTIC_RUN_ID", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"Open MPI", nullptr, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MVAPICH2", nullptr, "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"Hydra", nullptr, "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"Cray PALS", nullptr, "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},
    {"jsrun", nullptr, "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"},
    {"Flux", nullptr, "FLUX_TASK_LOCAL_ID", nullptr},
    {"srun", nullptr, "SLURM_LOCALID", nullptr},
}};

constexpr std::uint64_t kMostLocalRanks = 65'536;

std::optional<std::uint32_t> number_in(const Environment& environment, const char* name) {
  const std::optional<std::string> text = name != nullptr ? environment.get(name) : std::nullopt;
  if (!text) return std::nullopt;
  const std::optional<std::uint64_t> number = parse_digits(trim(*text));
  if (!number || *number > kMostLocalRanks)
    fail("{} is \"{}\", which is not a number of ranks", name, *text);
  return static_cast<std::uint32_t>(*number);
}

// "2(x3),1" is 2, 2, 2, 1.
std::optional<std::uint32_t> slurm_tasks_here(const Environment& environment) {
  const std::optional<std::string> list = environment.get("SLURM_STEP_TASKS_PER_NODE");
  if (!list) return std::nullopt;
  std::uint64_t node = number_in(environment, "SLURM_NODEID").value_or(0);
  for (const std::string& entry : split(*list, ',')) {
    const std::size_t mark = entry.find("(x");
    const auto tasks = parse_digits(entry.substr(0, mark));
    const auto nodes = mark == std::string::npos
                           ? 1
                           : parse_digits(entry.substr(mark + 2, entry.size() - mark - 3));
    if (!tasks || !nodes || *tasks > kMostLocalRanks) break;
    if (node < *nodes) return static_cast<std::uint32_t>(*tasks);
    node -= *nodes;
  }
  fail("SLURM_STEP_TASKS_PER_NODE is \"{}\", which has no entry for this node", *list);
}

// From "2", "a100:2" or "cpu=4,gres/gpu:a100=2".
std::uint32_t slurm_gpus_per_task(const Environment& environment) {
  std::string request = environment.get("SLURM_GPUS_PER_TASK").value_or("");
  for (const std::string& entry : split(environment.get("SLURM_TRES_PER_TASK").value_or(""), ',')) {
    if (request.empty() && entry.find("gpu") != std::string::npos) request = entry;
  }
  const auto count = parse_digits(request.substr(request.find_last_of(":=") + 1));
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(count.value_or(1), 1, kMaxDevices));
}

// Open MPI passes on those of its options that ask for a binding.
bool is_open_mpis_own_binding(const Environment& environment) {
  constexpr std::array kWishes{
      "OMPI_MCA_hwloc_base_binding_policy",   "OMPI_MCA_hwloc_base_bind_to_core",
      "OMPI_MCA_hwloc_base_bind_to_socket",   "OMPI_MCA_hwloc_base_cpu_set",
      "OMPI_MCA_hwloc_base_cpu_list",         "OMPI_MCA_orte_rankfile",
      "OMPI_MCA_rmaps_rank_file_path",        "OMPI_MCA_rmaps_base_cpus_per_rank",
      "PRTE_MCA_hwloc_default_binding_policy"};
  const std::string mapping =
      to_lower(environment.get("OMPI_MCA_rmaps_base_mapping_policy").value_or(""));
  return (environment.get("OMPI_MCA_orte_bound_at_launch") || environment.get("PRTE_LAUNCHED")) &&
         mapping.find("pe=") == std::string::npos &&
         std::ranges::none_of(kWishes,
                              [&](const char* name) { return environment.get(name).has_value(); });
}

std::set<unsigned> affinity_of(pid_t pid) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(pid, sizeof mask, &mask);
  std::set<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.insert(cpu);
  }
  return cpus;
}

}  // namespace

std::optional<LocalRank> find_local_rank(const Environment& environment) {
  for (const Launcher& launcher : kLaunchers) {
    if (launcher.marker != nullptr && !environment.get(launcher.marker)) continue;
    const std::optional<std::uint32_t> rank = number_in(environment, launcher.rank);
    if (!rank) continue;
    const bool slurm = &launcher == &kLaunchers.back();
    LocalRank found{launcher.name,
                    *rank,
                    slurm ? slurm_tasks_here(environment) : number_in(environment, launcher.size),
                    slurm ? slurm_gpus_per_task(environment) : 1,
                    slurm ? number_in(environment, "SLURM_GPUS_ON_NODE").value_or(0) : 0,
                    &launcher == &kLaunchers.front()};
    if (found.size && *rank >= *found.size)
      fail("{} says that this is rank {} of {}", launcher.name, *rank, *found.size);
    return found;
  }
  return std::nullopt;
}

Environment without_launcher_variables(Environment environment) {
  // A program that finds a number of tasks, as Lightning does, expects to find its own among them.
  constexpr std::array kOfRanks{
      "OMPI_",          "OPAL_OUTPUT",   "ORTE_",     "PRTE_",        "PMI_",
      "PMIX_",          "HYDRA_",        "MPI_LOCAL", "MPIR_CVAR_CH", "MV2_COMM_WORLD",
      "PALS_",          "JSM_",          "FLUX_TASK", "FLUX_PMI",     "SLURM_STEP",
      "SLURM_LOCALID=", "SLURM_PROCID=", "SLURM_PMI", "SLURM_NTASKS", "SLURM_NPROCS=",
      "SLURM_GTIDS="};
  // These say where MPI is installed and how it may be used, or are for Python's Hydra.
  constexpr std::array kOfOthers{"HYDRA_FULL_ERROR=",
                                 "HYDRA_MAIN_MODULE=",
                                 "PRTE_PREFIX=",
                                 "PMIX_PREFIX=",
                                 "PMIX_INSTALL_PREFIX=",
                                 "OMPI_ALLOW_RUN_AS_ROOT",
                                 "OMPI_CC=",
                                 "OMPI_CXX=",
                                 "OMPI_FC="};
  std::erase_if(environment.entries, [&](const std::string& entry) {
    const auto leads = [&](const char* prefix) { return entry.starts_with(prefix); };
    return std::ranges::any_of(kOfRanks, leads) && std::ranges::none_of(kOfOthers, leads);
  });
  return environment;
}

CpuAllocation find_cpu_allocation(const Environment& environment) {
  const std::set<unsigned> own = affinity_of(0);
  const std::set<unsigned> launchers = affinity_of(getppid());
  if (launchers.size() <= own.size()) return {own};
  // Open MPI binds unasked, and with no regard for GPUs. Any other binding is somebody's wish.
  return is_open_mpis_own_binding(environment) ? CpuAllocation{launchers}
                                               : CpuAllocation{own, false};
}

void spread_over_allocation(const Environment& environment) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const unsigned cpu : find_cpu_allocation(environment).cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace gpuherd
