#pragma once

#include <map>
#include <memory>
#include <string>

#include "gpuherd/common/jobs/launch.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/kernel_cache.hpp"
#include "gpuherd/worker/pulse.hpp"
#include "gpuherd/worker/signature.hpp"

namespace gpuherd {

using KernelSources = std::map<std::string, KernelSource>;

// The kernels that are loaded on one back end.
class KernelLibrary {
 public:
  KernelLibrary(Backend& backend, Pulse& pulse, const std::string& cache_folder)
      : backend_(backend), pulse_(pulse), cache_(cache_folder) {}

  struct Entry {
    std::shared_ptr<const Kernel> kernel;
    std::optional<Signature> signature;  // of a user's kernel
  };

  // Compiles it if neither memory nor disk has it. Throws if the arguments do not fit it.
  const Entry& find(const Launch& launch, const KernelSources& sources);
  void forget(const std::string& id) { users_.erase(id); }

 private:
  const Entry& built_in(const std::string& name, Dtype dtype);
  Entry build(const std::string& id, const KernelSource& source);

  Backend& backend_;
  Pulse& pulse_;
  KernelCache cache_;
  std::map<Dtype, std::map<std::string, Entry>> built_ins_;
  std::map<std::string, Entry> users_;
};

}  // namespace gpuherd
