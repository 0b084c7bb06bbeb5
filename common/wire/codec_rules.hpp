// How each kind of value is laid out. Slow to compile: include it only to instantiate codec.hpp.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "gpuherd/common/arrays/dtype.hpp"
#include "gpuherd/common/boxed.hpp"
#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/id.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {

// Specialized for each enum on the wire, so that no other value gets in.
template <class Enum>
inline constexpr auto kLastValue = std::nullopt;

// clang-format off
template <> inline constexpr auto kLastValue<Api> = Api::opencl;
template <> inline constexpr auto kLastValue<DeviceKind> = DeviceKind::accelerator;
template <> inline constexpr auto kLastValue<Dtype> = Dtype::record;
template <> inline constexpr auto kLastValue<Vendor> = Vendor::intel;
// clang-format on

template <class T>
concept HasFields = requires(T& value) { T::fields(value); } || std::is_empty_v<T>;

class WireWriter {
 public:
  explicit WireWriter(std::string& bytes) : bytes_(bytes) {}

  void put(std::unsigned_integral auto value) {
    std::uint64_t rest = value;
    for (; rest >= 0x80; rest >>= 7U) bytes_ += static_cast<char>(rest | 0x80U);
    bytes_ += static_cast<char>(rest);
  }
  void put(std::signed_integral auto value) {
    const std::uint64_t doubled = static_cast<std::uint64_t>(value) << 1U;
    put(value < 0 ? ~doubled : doubled);
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  void put(Enum value) {
    put(static_cast<std::uint64_t>(value));
  }
  template <class Tag>
  void put(Id<Tag> id) {
    put(id.value);
  }
  template <class Rep, class Period>
  void put(std::chrono::duration<Rep, Period> duration) {
    put(duration.count());
  }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  template <std::ranges::sized_range List>
  void put(const List& items) {
    put(items.size());
    for (const auto& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const Boxed<T>& value) {
    put(static_cast<bool>(value));
    if (value) put(*value);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& value) {
    put(value.index());
    std::visit([this](const auto& held) { this->put(held); }, value);
  }
  template <HasFields T>
  void put(const T& value) {
    const std::size_t length_at = bytes_.size();
    bytes_.append(sizeof(std::uint32_t), '\0');
    if constexpr (!std::is_empty_v<T>) {
      std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(value));
    }
    const auto length =
        static_cast<std::uint32_t>(bytes_.size() - length_at - sizeof(std::uint32_t));
    std::memcpy(&bytes_[length_at], &length, sizeof length);
  }

 private:
  std::string& bytes_;
};

class WireReader {
 public:
  // The budget keeps a short message from claiming much memory.
  explicit WireReader(std::string_view bytes) : rest_(bytes), budget_((64 * bytes.size()) + 4096) {}

  template <std::unsigned_integral Number>
  void get(Number& value) {
    const std::uint64_t number = varint();
    require(number <= std::numeric_limits<Number>::max());
    value = static_cast<Number>(number);
  }
  template <std::signed_integral Number>
  void get(Number& value) {
    const std::uint64_t folded = varint();
    const auto number = static_cast<std::int64_t>((folded >> 1U) ^ (0 - (folded & 1U)));
    require(std::in_range<Number>(number));
    value = static_cast<Number>(number);
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  void get(Enum& value) {
    constexpr auto kLast = static_cast<std::uint64_t>(kLastValue<Enum>);
    const std::uint64_t number = varint();
    require(number <= kLast);
    value = static_cast<Enum>(number);
  }
  template <class Tag>
  void get(Id<Tag>& id) {
    get(id.value);
  }
  template <class Rep, class Period>
  void get(std::chrono::duration<Rep, Period>& duration) {
    Rep count = 0;
    get(count);
    duration = std::chrono::duration<Rep, Period>(count);
  }
  void get(std::string& text) { text = take(varint()); }
  template <class T>
  void get(std::vector<T>& items) {
    const std::uint64_t count = varint();
    require(count <= rest_.size() && count * sizeof(T) <= budget_);
    budget_ -= count * sizeof(T);
    items.resize(count);
    for (T& item : items) get(item);
  }
  template <class T, std::size_t Size>
  void get(std::array<T, Size>& items) {
    std::vector<T> read;
    get(read);
    read.resize(Size);
    std::copy(read.begin(), read.end(), items.begin());
  }
  template <class T>
  void get(std::optional<T>& value) {
    bool present = false;
    get(present);
    value.reset();
    if (present) get(value.emplace());
  }
  template <class T>
  void get(Boxed<T>& value) {
    bool present = false;
    get(present);
    value.reset();
    if (present) get(value.emplace());
  }
  template <class... Ts>
  void get(std::variant<Ts...>& value) {
    std::uint64_t index = varint();
    require(((index-- == 0 && (get(value.template emplace<Ts>()), true)) || ...));
  }
  template <HasFields T>
  void get(T& value) {
    std::uint32_t length = 0;
    std::memcpy(&length, take(sizeof length).data(), sizeof length);
    const std::string_view own = take(length);
    if constexpr (!std::is_empty_v<T>) {
      const std::string_view after = std::exchange(rest_, own);
      std::apply([this](auto&... field) { ((rest_.empty() ? void() : this->get(field)), ...); },
                 T::fields(value));
      rest_ = after;
    }
  }

 private:
  static void require(bool well_formed) {
    if (!well_formed) throw DecodeError("a message is damaged, or comes from a newer gpuherd");
  }

  std::string_view take(std::uint64_t bytes) {
    require(bytes <= rest_.size());
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      require(shift < 64);
      const std::uint64_t byte = static_cast<unsigned char>(take(1)[0]);
      number |= (byte & 0x7fU) << shift;
      if (byte < 0x80) return number;
    }
  }

  std::string_view rest_;
  std::size_t budget_;
};

template <class Value>
void encode_into(std::string& bytes, const Value& value) {
  WireWriter(bytes).put(value);
}

template <class Value>
Value decode(std::string_view bytes) {
  Value value{};
  WireReader(bytes).get(value);
  return value;
}

}  // namespace gpuherd

// Explicit instantiations cannot be written by a template.
#define GPUHERD_ON_THE_WIRE(Value)                       \
  template void encode_into(std::string&, const Value&); \
  template Value decode<Value>(std::string_view)
