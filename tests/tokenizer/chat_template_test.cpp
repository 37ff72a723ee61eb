#include "src/tokenizer/chat_template.h"

#include <gmock/gmock.h>

#include "halfstep/error.h"
#include "src/base/limits.h"

namespace hs::test {
namespace {

using testing::HasSubstr;
using Cases = std::vector<std::pair<std::string, std::string>>;

const std::vector<Message> kTalk{{"system", " Be kind.\n"},
                                 {"user", "Où?\u00A0"},
                                 {"assistant", "<think>\nhm\n</think>\n\nHere"}};

/// The 15th of November 2023 in every time zone, give or take a day.
constexpr std::time_t kNow = 1'700'049'600;

std::string render(const std::string& source, const std::vector<Message>& messages = kTalk) {
  const ChatTemplate layout{
      source, "t.jinja", {{"bos_token", R"("<s>")"}, {"eos_token", R"("</s>")"}}, kNow};
  return layout.render(messages, true).text;
}

std::string refusal(const std::string& source) {
  try {
    return "no refusal, but " + render(source).substr(0, 100);
  } catch (const InputError& error) {
    return error.what();
  }
}

/// The expected texts are what jinja2 3.1.6 gives, set up as transformers sets it up.
void expect_rendered(const Cases& cases) {
  for (const auto& [source, text] : cases) EXPECT_EQ(render(source), text) << source;
}

void expect_refused(const Cases& cases) {
  for (const auto& [source, cause] : cases) {
    EXPECT_THAT(refusal(source), HasSubstr(cause)) << source.substr(0, 200);
  }
}

std::string times(const std::string& text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

TEST(ChatTemplate, LaysOutConversations) {
  expect_rendered({
      {R"({{- bos_token }}
{%- set rest = messages[1:] if messages[0].role == 'system' else messages %}
{% for m in rest %}
  {% if (m['role'] == 'user') != (loop.index0 % 2 == 0) %}
    {{ raise_exception('out of turn') }}
  {% elif loop.first %}
[{{ messages[0].content | trim }}|{{ m.content.strip() }}]
  {% else %}
    {%- generation %}{{ m.content.split('</think>')[-1].lstrip('\n') + eos_token }}{% endgeneration %}
  {% endif %}
{% endfor %}
{{ '>' if add_generation_prompt }}
)",
       "<s>[Be kind.|Où?]\nHere</s>>"},
      {"{% if tools %}{{ tools | unheard_of }}{% endif %}{{ tools }} {{ pad_token is defined }}",
       "None False"},
      {"{{ strftime_now is defined }} {{ strftime_now('%b %Y, %-m%%') }}", "True Nov 2023, 11%"},
  });
}

TEST(ChatTemplate, ControlsWhitespace) {
  expect_rendered({
      {"  {% if 1 %}\n a\n\t{% endif %}\n  {{ 1 }}\nb {# c #}\n {# d #} e\n\n", " a\n  1\nb  e\n"},
      {"a \n{%- if 1 -%} \n b {{- 1 -}}\u00A0c\r\n  {%+ endif +%}\n{#- d -#}  e", "ab1c\n  e"},
      {"{% raw %}\n{{ a }}\n  {% endraw %}\n{{ {'a': {'b': '}}'}}.a.b }}", "\n{{ a }}\n}}"},
  });
}

TEST(ChatTemplate, ComputesAsPythonDoes) {
  expect_rendered({
      {"{{ 1 + 2 * 3, -7 // 2, -7 % 3, 7 / 2, true + 1, 1 ~ 2 * 2, 1 < 2 < 2, 1 == 1.0 }}",
       "(7, -4, 2, 3.5, 2, '14', False, True)"},
      {"{{ 1e16, 0.0001, 1e-5, 2.0, 0 or 'a', 1 and none, not 1 in [1], 'a' not in 'b' }}",
       "(1e+16, 0.0001, 1e-05, 2.0, 'a', None, False, True)"},
      {"{{ [\"it's\", 'a\"\\'', '\\x7f\\u200b\\té' '\\101', (1,), {1: none}, [0] * 2 + [nope]] }}",
       R"(["it's", 'a"\'', '\x7f\u200b\téA', (1,), {1: None}, [0, 0, Undefined]])"},
      {"{{ 'añob'[1], 'añob'[::-1], 'añob'[-3:-1], [1, 2, 3][5:0:-2], [1][7], [[4]].0.0 }}",
       "('ñ', 'boña', 'ño', [3], Undefined, 4)"},
      {"{{ nope }}|{{ nope ~ 1, nope | length, nope == nada, 1 in nope, none.a is undefined }}",
       "|('1', 0, True, False, True)"},
  });
}

TEST(ChatTemplate, HasJinjasScopes) {
  expect_rendered({
      {"{% set a = 0 %}{% for i in [1, 2] %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}",
       "01020"},
      {"{% set n = namespace(a=0) %}{% for i in [1, 2] %}{% set n.a = n.a + i %}{% endfor %}{{ n.a "
       "}}",
       "3"},
      {"{% set n = namespace() %}{% set n.me = n %}{% set n.a = 1 %}{{ n.me.me.a }}", "1"},
      {"{% for i in [1] %}<{{ bos_token }}{{ eos_token }}>{% endfor %}{% set bos_token = 1 %}",
       "<</s>>"},
      {"{% macro m(a, b=a + 1) %}{{ a, b, c, i }}{% endmacro %}{% set c = 5 %}{% for i in [7] %}{{ "
       "m(1) + m(b=0, a=i) }}{% endfor %}",
       "(1, 2, 5, Undefined)(7, 0, 5, Undefined)"},
      {"{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) }}", "3210"},
      {"{% set a | upper %}x{% set b = 1 %}{% endset %}{% filter trim %} {{ a, b }} {% endfilter "
       "%}",
       "('X', Undefined)"},
  });
}

TEST(ChatTemplate, Loops) {
  expect_rendered({
      {"{% for c in 'abcd' if c != 'b' %}{{ loop.previtem }}{{ loop.index }}{{ loop.nextitem }}{{ "
       "loop.revindex0 }}{{ loop.length if loop.last else ',' }}{% endfor %}",
       "1c2,a2d1,c303"},
      {"{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 4 %}{% break %}{% "
       "endif %}{{ i }}{% endfor %}",
       "95"},
      {"{% for k, v in {'b': 1, 'a': 2}.items() %}{{ k ~ v }}{% endfor %}{% for a in nope %}{% "
       "else %}!{% endfor %}",
       "b1a2!"},
      {"{% set n = namespace(done=false) %}{% for i in [1, 2, 3] if not n.done %}{{ i }}{% set "
       "n.done = i > 1 %}{% endfor %}",
       "12"},
  });
}

TEST(ChatTemplate, HasFilters) {
  expect_rendered({
      {"{{ messages | selectattr('role', 'ne', 'user') | map(attribute='role') | map('upper') | "
       "join('+') }}",
       "SYSTEM+ASSISTANT"},
      {"{{ [0, 1, 2] | reject('odd') | list, [] | select is true, 'yes' if [] | select, none | "
       "map('x') | list }}",
       "([0, 2], False, 'yes', [])"},
      {"{{ ['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | unique | list, [1, 3] | max, [1, 3] | min }}",
       "(['A', 'a', 'b'], ['b', 'A'], 3, 1)"},
      {"{{ {'b': 1, 'A': 2} | dictsort, {'a': 1} | items | first, [1, 2] | reverse | list, 'ab' | "
       "last }}",
       "([('A', 2), ('b', 1)], ('a', 1), [2, 1], 'b')"},
      {"{{ nope | default(1), '' | default(2), '' | d(3, true), ' 12' | int, 'x' | int, '.5' | "
       "float, -2 | abs }}",
       "(1, '', 3, 12, 0, 0.5, 2)"},
      {"{{ 'straße ǆ' | upper, 'ǆA b' | capitalize, \"it's a-b\" | title, 'aXa' | replace('a', 1, "
       "1) }}",
       R"(('STRASSE Ǆ', 'ǅa b', "It's A-B", '1Xa'))"},
      {"{{ 'a\\n\\nb\\n' | indent(2) }}|{{ 'a' | indent('>', first=true) }}|{{ '<' ~ '&' | safe }}",
       "a\n\n  b\n|>a|<&"},
      {R"({{ {'b': [1.0, none, true], 'a': 'é<"\n\x01'} | tojson }})",
       R"({"b": [1.0, null, true], "a": "é<\"\n\u0001"})"},
      {"{{ {'b': [], 'a': ['😀']} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}",
       "{\n \"a\": [\n  \"\\ud83d\\ude00\"\n ],\n \"b\": []\n}"},
      {"{{ {1: (2, 3)} | tojson(separators=(',', ':')) }}", R"({"1":[2,3]})"},
  });
}

TEST(ChatTemplate, HasTestsAndMethods) {
  expect_rendered({
      {"{{ 'a' is iterable, {} is sequence, nope is iterable, none is iterable, true is number, "
       "true is integer }}",
       "(True, True, True, False, True, False)"},
      {"{{ 0 is false, 0 is sameas false, 6 is divisibleby 3, 1 is not in [2], messages[0] is "
       "mapping }}",
       "(False, False, True, True, True)"},
      {"{{ ' a  b c '.split(none, 1), 'a,b,'.split(','), 'aaa'.rsplit('aa', 1), "
       "'a\\r\\nb\\x85'.splitlines() }}",
       "(['a', 'b c '], ['a', 'b', ''], ['a', ''], ['a', 'b'])"},
      {"{{ 'éaé'.strip('éx'), 'éab'.find('b'), 'abab'.rfind('a'), 'aaa'.count('aa'), "
       "'ab'.endswith(('x', 'b')) }}",
       "('a', 2, 2, 1, True)"},
      {"{{ '-'.join(['a', 'b']), \"it's\".title(), '{1}{{{x}}}'.format(1, 2, x=3), "
       "'ab'.removeprefix('a') }}",
       R"(('a-b', "It'S", '2{3}', 'b'))"},
      {"{{ {'a': 1}.get('b', 2), {'a': 1}.get('b'), dict(a=1).keys() | list, 'a'.type is defined "
       "}}",
       "(2, None, ['a'], False)"},
  });
}

TEST(ChatTemplate, NeverEvaluatesAMessage) {
  const std::string content = "{{ 7*7 }} {% raise %} {0} {bos_token}";
  EXPECT_EQ(render("{{ '<{}>'.format(messages[0].content) }}", {{"user", content}}),
            '<' + content + '>');
}

TEST(ChatTemplate, KeepsNothingFromOneRenderingToTheNext) {
  const ChatTemplate layout{
      "{{ seen }}{% set seen = messages[0].role %}{{ add_generation_prompt }}", "t", {}};
  EXPECT_EQ(layout.render(kTalk, true).text, "True");
  EXPECT_EQ(layout.render(kTalk, false).text, "False");
}

TEST(ChatTemplate, RefusesWhatItDoesNotKnowByNameAndLine) {
  EXPECT_EQ(refusal("a\n{# b\n#}{{ 1 +\n 2 | wordwrap }}"),
            "t.jinja: in line 4 of the template, the filter wordwrap is not supported");
  expect_refused({{"\n{% include 'a' %}", "line 2 of the template, the tag include is not"},
                  {"{{ 'a' is lower }}", "the test lower is not supported"},
                  {"{{ 'a'.zfill(3) }}", "the method zfill of a string is not supported"},
                  {"{{ messages.append(1) }}", "the method append of a list is not supported"},
                  {"{{ {'items': 1}.items }}", "the attribute items of a dict is not supported"},
                  {"{{ '%s' % 1 }}", "formatting with % is not supported"},
                  {"{{ '{:3}'.format(1) }}", "the field {:3} in format is not supported"},
                  {"{{ '<' + 'a' | safe }}", "the filter safe is not supported"},
                  {"{{ [1] | select }}", "printing a filter's generator is not supported"},
                  {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}", "a second pass"},
                  {"{{ 9223372036854775807 + 1 }}", "an integer of over 63 bits"},
                  {"{{ '1_0' | int }}", "int of \"1_0\" is not supported"},
                  {"{{ strftime_now('%f') }}", "%f in strftime_now is not supported"},
                  {"{{ cycler(1, 2) }}", "the name cycler is not supported"},
                  {"{% for a in [] recursive %}{% endfor %}", "a recursive loop"}});
}

TEST(ChatTemplate, FailsWhereJinjaFails) {
  expect_refused({{"{{ raise_exception('Roles must alternate') }}",
                   "it rejects the conversation: Roles must alternate"},
                  {"{{ 'a' + pad_token }}", "+ does not take a string and the undefined pad_token"},
                  {"{{ messages[0].tool.name }}", "the undefined tool is not a value with members"},
                  {"{% for t in tools %}{% endfor %}", "none is not a sequence"},
                  {"{% set a, b = [1] %}", "1 values cannot be unpacked into 2 names"},
                  {"{% set messages.a = 1 %}", "a list is not a namespace"},
                  {"{{ 1 // 0 }}", "a division by zero"},
                  {"{% if 1 %}\n\na", "line 3 of the template, the template ends before endif"},
                  {"{% if 1 %}{% endfor %}", "endfor is unexpected"},
                  {"{% break %}", "break is outside a loop"},
                  {"{{ 1 2 }}", "expected }}, but found an integer"},
                  {"{{ 'a }}", "a string has no end"},
                  {"{{ (1 }}", "closes nothing"},
                  {"{{ a", "the {{ of line 1 has no }}"},
                  {"{# a", "a comment has no end"}});
}

TEST(ChatTemplate, LimitsItsSizeAndDepth) {
  expect_refused(
      {{std::string(limits::kTemplateBytes + 1, 'a'), "the template is over 1 MiB"},
       {"{{" + times("(", 100) + "1" + times(")", 100) + "}}", "nested more than 64 deep"},
       {"{{" + times("not ", 100) + "1}}", "nested more than 64 deep"},
       {times("{% if 1 %}", 100), "nested more than 64 deep"},
       {"{{ 1" + times("+1", 300) + "}}", "nested more than 256 deep"},
       {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested more than 256 deep"},
       {"{% set n = namespace(a=[]) %}{% for i in range(99) %}{% set n.a = [n.a] %}{% endfor %}",
        "a value is nested more than 64 deep"}});
}

TEST(ChatTemplate, LimitsItsValuesAndItsWork) {
  const std::string big = "{% set big = 'a' * 1000 * 1000 %}";
  expect_refused({{"{{ 'a' * 9223372036854775807 }}", "a value or the output is over 64 MiB"},
                  {"{{ range(1000000000) }}", "a range has over 100000 numbers"},
                  {big + "{{ big.replace('a', big) }}", "over 64 MiB"},
                  {big + "{% for i in range(99) %}{{ big }}{% endfor %}", "over 64 MiB"},
                  {"{% set n = namespace(a=1) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] "
                   "%}{% endfor %}",
                   "over 64 MiB"},
                  {big + "{% for i in range(999) if 'b' in big %}{% endfor %}",
                   "works through over 256 MiB"}});
}

TEST(ChatTemplate, LimitsItsSteps) {
  expect_refused(
      {{"{% for i in range(9999) %}" + times("{% if 0 %}{% endif %}", 200) + "{% endfor %}",
        "it takes over 2000000 steps"}});
}

}  // namespace
}  // namespace hs::test
