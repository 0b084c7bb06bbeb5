#include "gpuherd/worker/cuda/device_source.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/source_tokens.hpp"

namespace gpuherd::cuda {
namespace {

// `gridDim` becomes a plain name, since the toolkit's headers also call members and parameters so.
constexpr const char* kWholeGridIds = R"(extern "C" {{
__constant__ unsigned {1};
__constant__ dim3 {2};
}}
__device__ __forceinline__ uint3 gpuherd_block_index() {{
  uint3 index = blockIdx;
  index.{0} += {1};
  return index;
}}
#define blockIdx gpuherd_block_index()
#define gridDim {2}
#line 1
)";

class HostCodeRemover {
 public:
  explicit HostCodeRemover(const std::string& source)
      : source_(source), tokens_(tokens_of(source)), result_(source) {}

  std::string run() && {
    std::size_t start = 0;
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      const Token token = tokens_[i];
      if (is_directive(token)) {
        note_macro(token);
        if (start == i) ++start;
      } else if (token == "(") {
        i = closing_of(tokens_, i);
      } else if (token == "{" || token == "}" || token == ";") {
        const std::span head = std::span(tokens_).subspan(start, i - start);
        if (token == "{" && !opens_scope(head)) i = closing_of(tokens_, i);
        if (i < tokens_.size() && is_for_host(head)) blank(start, i);
        start = i + 1;
      }
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_marked(std::span<const Token> words) const {
    return std::ranges::any_of(words, [&](Token word) { return marks_.contains(word); });
  }

  // "#define HD __host__ __device__" makes another mark.
  void note_macro(Token directive) {
    const std::vector<Token> words = tokens_of(directive.substr(1));
    if (words.size() > 2 && words[0] == "define" && is_marked(words)) marks_.insert(words[1]);
  }

  static bool opens_scope(std::span<const Token> head) {
    return std::ranges::count(head, "namespace") > 0 || (head.size() == 2 && head[0] == "extern");
  }

  [[nodiscard]] bool is_for_host(std::span<const Token> head) const {
    const bool uses_std =
        !head.empty() && head[0] == "using" && std::ranges::count(head, "std") > 0;
    const auto opening = std::ranges::find(head, "(");
    if (uses_std || opening == head.end() || is_marked(head)) return uses_std;
    // Neither "struct __attribute__((aligned(16))) P" nor "const int kTile = (1 << 4)" is a
    // function.
    if (opening - head.begin() == 2 && head[0] == "struct") return false;
    return head[0] == "template" || std::ranges::count(head, "operator") > 0 ||
           std::find(head.begin(), opening, "=") == opening;
  }

  void blank(std::size_t first, std::size_t last) {
    for (const Token token : std::span(tokens_).subspan(first, last + 1 - first)) {
      const auto start = result_.begin() + (token.data() - source_.data());
      if (!is_directive(token))
        std::replace_if(start, start + std::ssize(token), [](char c) { return c != '\n'; }, ' ');
    }
  }

  const std::string& source_;
  std::vector<Token> tokens_;
  std::string result_;
  // A declaration with one of these is no function of the host.
  std::set<Token> marks_{"__global__", "__device__", "__constant__",  "constexpr", "typedef",
                         "using",      "__align__",  "static_assert", "alignas"};
};

}  // namespace

std::string cut_on_axis(const std::string& source, std::size_t axis) {
  if (source.find("ctaid") != std::string::npos) {
    fail(
        "the kernel reads its block's id in assembly, which gpuherd cannot shift; use \"split\": "
        "false");
  }
  return fmt::format(kWholeGridIds, std::string_view("xyz").at(axis), kFirstBlockSymbol,
                     kGridSizeSymbol) +
         source;
}

std::string without_host_code(const std::string& source) {
  return HostCodeRemover(source).run();
}

}  // namespace gpuherd::cuda
