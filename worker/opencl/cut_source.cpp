#include "gpuherd/worker/opencl/cut_source.hpp"

#include <algorithm>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/source_tokens.hpp"

namespace gpuherd::opencl {
namespace {

constexpr const char* kWholeGridIds = R"(
#define GPUHERD_ID __attribute__((always_inline)) size_t
GPUHERD_ID gpuherd_group_id(uint d) {{ return get_group_id(d) + (d == {0} ? get_global_offset(0) : 0); }}
GPUHERD_ID gpuherd_num_groups(uint d) {{ return d == {0} ? get_global_offset(1) : get_num_groups(d); }}
GPUHERD_ID gpuherd_global_id(uint d) {{ return gpuherd_group_id(d) * get_local_size(d) + get_local_id(d); }}
GPUHERD_ID gpuherd_global_size(uint d) {{ return gpuherd_num_groups(d) * get_local_size(d); }}
#define get_group_id gpuherd_group_id
#define get_num_groups gpuherd_num_groups
#define get_global_id gpuherd_global_id
#define get_global_size gpuherd_global_size
#define get_global_offset(d) ((size_t)0)
#define get_work_dim() ((uint){0} + 1)
#define get_global_linear_id() \
  ((get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0))
#line 1
)";

class EntryRewriter {
 public:
  EntryRewriter(const std::string& source, const std::vector<ArrayParameter>& arrays)
      : source_(source), arrays_(arrays), tokens_(tokens_of(source)) {}

  // Branches of an #if may each have the entry, and so may a prototype.
  std::string run(const std::string& entry) && {
    bool has_body = false;
    for (std::size_t i = 1; i + 1 < tokens_.size(); ++i) {
      if (tokens_[i] != entry || tokens_[i + 1] != "(") continue;
      const std::size_t closing = closing_of(tokens_, i + 1);
      const auto end =
          std::find_if(tokens_.begin() + static_cast<std::ptrdiff_t>(closing), tokens_.end(),
                       [](Token token) { return token == "{" || token == ";"; });
      if (end == tokens_.end()) continue;
      if (tokens_[i - 1] != "void" && tokens_[closing + 1] != "{" &&
          tokens_[closing + 1] != "__attribute__") {
        // Another kernel calls it, and is not the one that runs.
        copy_up_to(tokens_[closing].data());
        for (std::size_t array = 0; array < arrays_.size(); ++array) result_ += ", 0";
        i = closing;
        continue;
      }
      rewrite_parameters(i + 1, closing);
      if (*end == "{") pending_body_ = *end;
      has_body |= *end == "{";
      i = closing;
    }
    if (!has_body) {
      fail(
          "gpuherd cannot split {}, since a macro makes it or its parameters; use \"split\": false",
          entry);
    }
    copy_up_to(source_.data() + source_.size());
    return std::move(result_);
  }

 private:
  void rewrite_parameters(std::size_t opening, std::size_t closing) {
    for (std::size_t i = opening; i < closing; ++i) {
      if (std::ranges::count(arrays_, tokens_[i], &ArrayParameter::name) == 0 ||
          tokens_[i - 1] == "struct")
        continue;
      copy_up_to(tokens_[i].data());
      result_ += "gpuherd_";
    }
    copy_up_to(tokens_[closing].data());
    for (std::size_t i = 0; i < arrays_.size(); ++i)
      result_ += fmt::format(", long gpuherd{}_shift", i);
  }

  // The pointers are declared anew, since they may be const.
  void copy_up_to(const char* place) {
    if (!pending_body_.empty() && pending_body_.data() < place) {
      copy_up_to(std::exchange(pending_body_, {}).data() + 1);
      for (std::size_t i = 0; i < arrays_.size(); ++i) {
        result_ += fmt::format(
            " __typeof__(gpuherd_{0}) {0} = (__typeof__(gpuherd_{0}))(({1} char*)gpuherd_{0} + "
            "gpuherd{2}_shift);",
            arrays_[i].name, arrays_[i].address_space, i);
      }
    }
    const std::size_t end = place - source_.data();
    result_ += source_.substr(copied_, end - copied_);
    copied_ = end;
  }

  const std::string& source_;
  const std::vector<ArrayParameter>& arrays_;
  std::vector<Token> tokens_;
  std::string result_;
  std::size_t copied_ = 0;
  Token pending_body_;  // its opening brace
};

}  // namespace

std::string cut_on_axis(const std::string& source, const std::string& entry,
                        const std::vector<ArrayParameter>& arrays, std::size_t axis) {
  return fmt::format(kWholeGridIds, axis) + EntryRewriter(source, arrays).run(entry);
}

}  // namespace gpuherd::opencl
