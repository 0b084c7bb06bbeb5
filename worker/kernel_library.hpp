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

  // Compiles it if neither memory nor disk has it. Throws if the arguments do not fit it.
  std::shared_ptr<const Kernel> find(const Launch& launch, const KernelSources& sources);
  void forget(const std::string& id) { users_.erase(id); }

 private:
  struct UserKernel {
    std::shared_ptr<const Kernel> kernel;
    Signature signature;
  };

  std::shared_ptr<const Kernel> square_root(Dtype dtype);
  UserKernel build(const std::string& id, const KernelSource& source);

  Backend& backend_;
  Pulse& pulse_;
  KernelCache cache_;
  std::map<Dtype, std::shared_ptr<const Kernel>> square_roots_;
  std::map<std::string, UserKernel> users_;
};

}  // namespace gpuherd
