#include "gpuherd/cluster/launcher.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/fail.hpp"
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

bool slurm_binds_gpus(const Environment& environment) {
  return environment.get("SLURM_GPUS_PER_TASK") ||
         environment.get("SLURM_TRES_PER_TASK").value_or("").find("gpu") != std::string::npos;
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
    LocalRank found{launcher.name, *rank,
                    slurm ? slurm_tasks_here(environment) : number_in(environment, launcher.size),
                    slurm && slurm_binds_gpus(environment)};
    if (found.size && *rank >= *found.size)
      fail("{} says that this is rank {} of {}", launcher.name, *rank, *found.size);
    return found;
  }
  return std::nullopt;
}

Environment without_launcher_variables(Environment environment) {
  constexpr std::array kPrefixes{
      "OMPI_",     "OPAL_",     "ORTE_",        "PRTE_",          "PMI_",          "PMIX_",
      "HYDRA_",    "MPI_LOCAL", "MPIR_CVAR_CH", "MV2_COMM_WORLD", "PALS_",         "JSM_",
      "FLUX_TASK", "FLUX_PMI",  "SLURM_STEP",   "SLURM_LOCALID=", "SLURM_PROCID=", "SLURM_PMI"};
  std::erase_if(environment.entries, [&](const std::string& entry) {
    return std::ranges::any_of(kPrefixes,
                               [&](const char* prefix) { return entry.starts_with(prefix); });
  });
  return environment;
}

CpuAllocation find_cpu_allocation(const Environment& environment) {
  const std::set<unsigned> own = affinity_of(0);
  const std::set<unsigned> launchers = affinity_of(getppid());
  if (launchers.size() <= own.size()) return {own};
  // Open MPI binds unasked, and with no regard for GPUs. Any other binding is somebody's wish.
  const bool by_open_mpi =
      environment.get("OMPI_MCA_orte_bound_at_launch") || environment.get("PRTE_LAUNCHED");
  return by_open_mpi ? CpuAllocation{launchers} : CpuAllocation{own, false};
}

void spread_over_allocation(const Environment& environment) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const unsigned cpu : find_cpu_allocation(environment).cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace gpuherd
