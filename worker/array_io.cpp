#include "gpuherd/worker/array_io.hpp"

#include <cstring>

#include <boost/endian/conversion.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

template <class Value>
Value load(std::span<const std::byte> bytes, std::size_t index) {
  Value value{};
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

template <class Value>
void store(std::span<std::byte> bytes, std::size_t index, Value value) {
  std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
}

// Calls `use` with an integer of that size and signedness.
template <class Use>
void with_integer(std::size_t bytes, bool is_signed, Use use) {
  switch (bytes) {
    case 1:
      return is_signed ? use(std::int8_t{}) : use(std::uint8_t{});
    case 2:
      return is_signed ? use(std::int16_t{}) : use(std::uint16_t{});
    case 4:
      return is_signed ? use(std::int32_t{}) : use(std::uint32_t{});
    default:
      return is_signed ? use(std::int64_t{}) : use(std::uint64_t{});
  }
}

template <class Real>
void count_from(std::uint64_t first, std::span<std::byte> values) {
  for (std::size_t i = 0; i < values.size() / sizeof(Real); ++i) {
    store(values, i, static_cast<Real>(static_cast<std::int64_t>(first + i)));
  }
}

void swap_bytes(Dtype dtype, std::span<std::byte> values) {
  with_integer(size_of(dtype), false, [&]<class Word>(Word) {
    for (std::size_t i = 0; i < values.size() / sizeof(Word); ++i) {
      store(values, i, boost::endian::endian_reverse(load<Word>(values, i)));
    }
  });
}

// The integers lie at the front of `values`; going backwards, none is overwritten before its turn.
void widen_to_float64(Dtype stored, std::span<std::byte> values) {
  with_integer(size_of(stored), kind_of(stored) == 'i', [&]<class Integer>(Integer) {
    for (std::size_t i = values.size() / sizeof(double); i-- > 0;) {
      store(values, i, static_cast<double>(load<Integer>(values, i)));
    }
  });
}

}  // namespace

void read_elements(const BoundArray& array, const SharedObject* file, std::uint64_t first,
                   std::span<std::byte> values) {
  if (file == nullptr) {
    array.dtype == Dtype::float32 ? count_from<float>(first, values)
                                  : count_from<double>(first, values);
    return;
  }
  const std::size_t width = size_of(array.stored);
  const std::span<std::byte> raw = values.first(values.size() / size_of(array.dtype) * width);
  if (read_at(file->fd(), raw, array.offset + (first * width), file->path()) != raw.size()) {
    fail("{} was truncated while it was being read", file->path());
  }
  if (array.big_endian) swap_bytes(array.stored, raw);
  if (array.stored != array.dtype) widen_to_float64(array.stored, values);
}

void write_elements(const BoundArray& array, const SharedObject& file, std::uint64_t first,
                    std::span<const std::byte> values) {
  // Not through a mapping: its faults are several times slower on some kernels and file systems.
  write_at(file.fd(), values, array.offset + (first * size_of(array.dtype)), file.path());
}

}  // namespace gpuherd
