#include "gpuherd/common/shell/shell_text.hpp"

#include "gpuherd/common/text/redraws.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"
#include "gpuherd/model/jobs/typed_variables.hpp"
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

TEST(ShellText, FindsOnlyTheDictionariesThatBashWouldExpand) {
  for (const char* text : {"a +m={x:1,y:2}", "a {\"x\":1,\"y\":2}", "a $(b {x:1,y:2})",
                           "a {x:[1,2]}", "a && b m={x:{y:1,z:2}}"})
    EXPECT_NE(ShellText(text).dictionary(), "") << text;
  for (const char* text : {"a '{x:1,y:2}'", "a m=\"{x:1,y:2}\"", "a \\{x:1,y:2}", "a {1,2} {x:1}",
                           "a {cuda:0,cuda:1}", "a {x: 1, y: 2}", "a ${x:1,y:2}", "M={x:1,y:2} a",
                           "a # {x:1,y:2}", "cat <<EOF\n{x:1,y:2}\nEOF"})
    EXPECT_EQ(ShellText(text).dictionary(), "") << text;
}

std::string variables_in(const std::string& text) {
  CommandWork work;
  work.set_text(text, "");
  std::string found;
  for (const TypedVariable& variable : variables_typed_in(work))
    found += variable.name + (variable.takes_effect ? "=" : "~") + variable.value + ";";
  return found;
}

TEST(TypedVariables, AreFoundWhereverAShellWouldSetThem) {
  EXPECT_EQ(variables_in("A=1 b='x y' train lr=0.1"), "A=1;b=x y;");
  EXPECT_EQ(variables_in("cd x && export A=1; nohup env -i B=2 train C=3"), "A=1;B=2;C~3;");
  EXPECT_EQ(variables_in("(A=1 train) & bash -ec 'B=\"2 3\" train'"), "A=1;B=2 3;");
  EXPECT_EQ(variables_in("for i in 1; do time A=$i train; done"), "A=$i;");
  EXPECT_EQ(variables_in("ssh host 'cd x; A=1 train'; docker run -e B=2 x"), "A~1;B~2;");
}

TEST(ShellText, ChangesOnlyTextWithCommandsInTheBackground) {
  for (const char* text : {"a && b", "a 2>&1", "a &> log", "echo '&'", "a \\&", "a # &",
                           "a & wait $!", "echo $((1 & 2))", "cat <<EOF\na &\nEOF"})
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
