#include "gpuherd/worker/shared_object.hpp"

#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

void SharedObject::prepare_buffer(Backend& backend) {
  if (!mapping_) bytes_ = mapping_.emplace(Mapping::shared(fd(), inspect(fd()).st_size)).bytes();
  if (backend.host_access() == HostAccess::over_the_bus &&
      !std::exchange(registration_tried_, true)) {
    registration_ = backend.register_host(bytes_);
  }
}

}  // namespace gpuherd
