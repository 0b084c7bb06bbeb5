#include "gpuherd/worker/backend.hpp"

#include "gpuherd/worker/opencl/backend.hpp"
#include "gpuherd/worker/opencl/probe.hpp"

#ifdef GPUHERD_HAS_CUDA
#include "gpuherd/worker/cuda/backend.hpp"
#include "gpuherd/worker/cuda/probe.hpp"
#endif

namespace gpuherd {

std::unique_ptr<Backend> open_backend(const DeviceView& view, std::uint64_t most_blocks_per_row) {
  try {
    if (view.api == Api::opencl) return opencl::open_backend(view, most_blocks_per_row);
#ifdef GPUHERD_HAS_CUDA
    return cuda::open_backend(view, most_blocks_per_row);
#else
    throw Error("this gpuherd was built without CUDA");
#endif
  } catch (const Error& error) {
    throw DeviceUnusable(error.what());
  }
}

ProbeReport probe(Api api, const std::string& library) {
  try {
    if (api == Api::opencl) return opencl::probe(library);
#ifdef GPUHERD_HAS_CUDA
    return cuda::probe();
#else
    return {};
#endif
  } catch (const Error& error) {
    return {{}, error.what(), true};
  }
}

}  // namespace gpuherd
