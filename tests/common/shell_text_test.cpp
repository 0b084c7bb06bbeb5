#include "gpuherd/common/shell/shell_text.hpp"

#include "gpuherd/common/shell/shell_call.hpp"
#include "gpuherd/common/text/redraws.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(ShellText, TakesNoWholeCommandForAnOpenOne) {
  for (const char* text :
       {"echo for if {", "for i in 1 2; do a $i; done > log", "if a; then b; fi",
        "echo \"it's\" # it's", "echo $'it\\'s'", "case $a in x) b;; y|z) c;; esac",
        "f() { a; }; f", "cat <<< x", "echo $((1 << 2))", "a \\\\", "echo ${#x} ${x//|/&}",
        "(for i in 1; do a; done)", "a 2>&1 >| b", "echo \\' \\&\\&",
        "while a; do if b; then c; fi done", "find . -exec rm {} \\;", "a # b \\", "{ a; }>log"}) {
    EXPECT_EQ(ShellText(text).unclosed(), "") << text;
    EXPECT_FALSE(ShellText(text).is_continued()) << text;
  }
}

TEST(ShellText, SeesWhatGoesOnInTheNextLine) {
  for (const char* text : {"a \\", "a &&", "a || # why", "a |", "a \\\n b \\", "a \"b \\"})
    EXPECT_TRUE(ShellText(text).is_continued()) << text;
  for (const char* text :
       {"echo it's", "for i in 1 2; do", "if a", "f() {", "cat <<EOF", "x=$(a", "("})
    EXPECT_NE(ShellText(text).unclosed(), "") << text;
}

std::string script_for(const std::string& text) {
  CommandWork work;
  work.set_text(text, "");
  return call_for(work).arguments.back();
}

TEST(ShellText, ChangesOnlyTextThatEndsInTheBackground) {
  for (const char* text : {"a & b", "a && b", "a 2>&1", "a &> log", "echo '&'", "a \\&", "a # &",
                           "a & wait", "echo $((1 & 2))", "cat <<EOF\na &\nEOF"})
    EXPECT_EQ(script_for(text), text);
  for (const char* text :
       {"a &", "a 2>&1 & # note", "a & disown", "for i in 1; do a & done", "a &\n"})
    EXPECT_THAT(script_for(text), HasSubstr("wait")) << text;
}

TEST(Redraws, ProgressBarsShowTheirLastState) {
  EXPECT_THAT(settled_lines("a\r\n\r10%\r20%\r\x1b[K100%\nb\n"), ElementsAre("a", "100%", "b"));
  EXPECT_THAT(settled_lines("1/2\b\b\b2/2"), ElementsAre("2/2"));
  EXPECT_THAT(settled_lines("\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1"),
              ElementsAre("outer 1", "inner 1"));
}

}  // namespace
}  // namespace gpuherd
