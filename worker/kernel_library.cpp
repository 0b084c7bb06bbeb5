#include "gpuherd/worker/kernel_library.hpp"

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

const KernelLibrary::Entry& KernelLibrary::find(const Launch& launch,
                                                const KernelSources& sources) {
  if (launch.is_built_in()) return built_in(launch.kernel, launch.element_type());
  auto known = users_.find(launch.kernel);
  if (known == users_.end()) {
    known = users_.emplace(launch.kernel, build(launch.kernel, sources.at(launch.kernel))).first;
  }
  known->second.signature->check(launch.arguments);
  return known->second;
}

const KernelLibrary::Entry& KernelLibrary::built_in(const std::string& name, Dtype dtype) {
  Entry& entry = built_ins_[dtype][name];
  if (entry.kernel) return entry;
  try {
    const Pulse::Deadline deadline = pulse_.expect_start();
    std::unique_ptr<Kernel> loaded = backend_.load_built_in(name, dtype);
    // A launch of no rows shows that the device works, and some drivers compile only then.
    const std::unique_ptr<DeviceMemory> nothing = backend_.allocate(1);
    const std::unique_ptr<Stream> stream = backend_.make_stream();
    stream->launch(*loaded, std::vector<KernelArgument>(2, nothing.get()), 0, 0);
    stream->wait();
    entry.kernel = std::move(loaded);
    return entry;
  } catch (const Error& error) {
    throw DeviceUnusable(error.what());
  }
}

KernelLibrary::Entry KernelLibrary::build(const std::string& id, const KernelSource& source) {
  const Pulse::Deadline deadline = pulse_.expect_start();
  const std::string key = digest(backend_.compiler_identity() + '\n' + id);
  std::optional<CompiledKernel> compiled = cache_.find(key);
  if (!compiled) {
    compiled = backend_.compile(source);
    cache_.store(key, *compiled);
  }
  return {backend_.load(*compiled, source.block),
          Signature(source.entry, compiled->parameter_types)};
}

}  // namespace gpuherd
