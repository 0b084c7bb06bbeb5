#include "gpuherd/worker/kernel_library.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/overview.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {

KernelLibrary::Found KernelLibrary::find(const KernelCall& call, const KernelSources& sources) {
  if (call.is_built_in()) return {built_in(call.kernel, call.element_type())};
  const KernelVariant variant{
      call.geometry.is_cut() ? CutAxis(call.geometry.grid.size() - 1) : std::nullopt,
      call.constants};
  std::map<KernelVariant, Entry>& variants = users_[call.kernel];
  auto known = variants.find(variant);
  if (known == variants.end())
    known = variants.emplace(variant, build(call.kernel, *sources.at(call.kernel), variant)).first;
  Found found = known->second.found;
  found.unprotected = known->second.signature.check(call);
  return found;
}

const Kernel* KernelLibrary::fused(const Tile& form, std::size_t jobs) {
  // Compiling takes about as long as this many launches.
  constexpr std::size_t kWorthCompiling = 20'000;
  if (!backend_.can_fuse()) return nullptr;
  const Launch& launch = form.order.launch;
  Fusion& fusion =
      fusions_[form.source ? launch.kernel : launch.kernel + name_of(launch.element_type())];
  if (fusion.kernel) return fusion.kernel->get();
  fusion.jobs_without += jobs;
  if (form.source && fusion.jobs_without < kWorthCompiling) return nullptr;
  std::shared_ptr<const Kernel>& kernel = fusion.kernel.emplace();
  // If this throws, the jobs are run again, and without it from then on.
  kernel = form.source ? build(launch.kernel, *form.source, {kFused}).found.kernel
                       : backend_.load_fused_built_in(launch.kernel, launch.element_type());
  if (kernel && kernel->shape().largest_block() < form.kernel->shape().block_rows()) kernel.reset();
  return kernel.get();
}

const std::shared_ptr<const Kernel>& KernelLibrary::built_in(const std::string& name, Dtype dtype) {
  std::shared_ptr<const Kernel>& kernel = built_ins_[dtype][name];
  if (kernel) return kernel;
  try {
    const Pulse::Deadline deadline = pulse_.expect_start();
    std::unique_ptr<Kernel> loaded = backend_.load_built_in(name, dtype);
    // A launch of no rows shows that the device works, and some drivers compile only then.
    const std::unique_ptr<DeviceMemory> nothing = backend_.allocate(1, 0);
    const std::unique_ptr<Stream> stream = backend_.make_stream();
    stream->launch(*loaded, std::vector<KernelArgument>(2, DeviceArray{nothing.get()}), {}, {});
    stream->wait();
    return kernel = std::move(loaded);
  } catch (const Error& error) {
    throw DeviceUnusable(error.what());
  }
}

KernelLibrary::Entry KernelLibrary::build(const std::string& id, const KernelSource& source,
                                          const KernelVariant& variant) {
  const Pulse::Deadline deadline = pulse_.expect_start();
  // What gpuherd adds to a source may differ between its versions.
  std::string inputs = fmt::format("{}\n{}\n{} {}", backend_.compiler_identity(), id,
                                   exact_version(), variant.axis ? *variant.axis + 1 : 0);
  for (const auto& [name, position] : variant.constants)
    inputs += fmt::format("\n{} {}", position, name);
  const std::string key = digest(inputs);
  std::optional<CompiledKernel> compiled = cache_.find(key);
  if (!compiled) {
    compiled = backend_.compile(source, variant);
    cache_.store(key, *compiled);
  }
  return {{backend_.load(*compiled, source.block),
           {},
           compiled->variables,
           compiled->written_variables},
          Signature(source.entry, *compiled)};
}

}  // namespace gpuherd
