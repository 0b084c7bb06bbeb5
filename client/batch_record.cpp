#include "gpuherd/client/batch_record.hpp"

#include <fcntl.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/protocols/wire_enums.hpp"

namespace gpuherd {

GPUHERD_ON_THE_WIRE(AddedJobs);
GPUHERD_ON_THE_WIRE(BatchNews);
GPUHERD_ON_THE_WIRE(BatchPulse);

std::string RecordFolder::read_own(const std::string& file) const {
  const Fd opened = open_file(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const struct stat status = inspect(opened.get());
  // A file server may have another number for this user, so the lock shows which it is.
  struct stat own{};
  if (stat(lock().c_str(), &own) != 0 || !S_ISREG(status.st_mode) || status.st_uid != own.st_uid)
    fail("{} does not belong to the user who runs the batch", file);
  return read_to_end(opened.get(), file, kMaxMessageBytes + kMiB);
}

}  // namespace gpuherd
