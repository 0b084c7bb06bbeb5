#pragma once

#include <map>
#include <memory>
#include <string>

#include "gpuherd/model/jobs/launch.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/kernel_cache.hpp"
#include "gpuherd/worker/pulse.hpp"
#include "gpuherd/worker/signature.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// The kernels that are loaded on one back end.
class KernelLibrary {
 public:
  KernelLibrary(Backend& backend, Pulse& pulse, const std::string& cache_folder)
      : backend_(backend), pulse_(pulse), cache_(cache_folder) {}

  struct Found {
    std::shared_ptr<const Kernel> kernel;
    std::vector<bool> unprotected;  // see Signature::check; empty for a built-in kernel
    std::vector<std::string> variables;
    std::vector<std::string> written_variables;
  };

  // Compiles it if neither memory nor disk has it. Throws if the arguments do not fit it.
  Found find(const KernelCall& call, const KernelSources& sources);
  // For that many jobs like this tile. Null if they are to be launched one by one.
  const Kernel* fused(const Tile& form, std::size_t jobs);
  void forget(const std::string& id) {
    users_.erase(id);
    fusions_.erase(id);
  }

 private:
  struct Entry {
    Found found;
    Signature signature;
  };

  struct Fusion {
    std::size_t jobs_without = 0;
    std::optional<std::shared_ptr<const Kernel>> kernel;  // null if there can be none
  };

  const std::shared_ptr<const Kernel>& built_in(const std::string& name, Dtype dtype);
  Entry build(const std::string& id, const KernelSource& source, const KernelVariant& variant);

  Backend& backend_;
  Pulse& pulse_;
  KernelCache cache_;
  std::map<Dtype, std::map<std::string, std::shared_ptr<const Kernel>>> built_ins_;
  std::map<std::string, std::map<KernelVariant, Entry>> users_;
  std::map<std::string, Fusion> fusions_;
};

}  // namespace gpuherd
