// A Dockerfile and a .dockerignore, which may come from someone else's repository.

#include "commands/build/ignore_rules.h"
#include "commands/build/planner.h"
#include "targets.h"

namespace sandboxd {

void fuzz_dockerfile(std::string_view bytes) {
  if (const auto rules = build::IgnoreRules::parse(bytes)) std::ignore = rules->visibility_of("a/b.c/d");

  const auto file = build::parse_dockerfile(bytes, true);
  const build::PlanOptions options{.find_base = [](const std::string& name) { return build::Base{name}; }};
  const auto plan = file ? build::plan_build(*file, options) : std::unexpected(file.error());
  if (!plan) return require(plan.error().message.starts_with("line "));
  for (std::size_t index = 0; index < plan->stages.size(); ++index) {
    const auto is_ready = [&](const build::Source& source) {
      return std::holds_alternative<build::Base>(source) || std::get<std::size_t>(source) < index;
    };
    require(is_ready(plan->stages[index].base));
    for (const build::Step& step : plan->stages[index].steps) {
      require(!step.argv.empty() && is_ready(step.from.value_or(build::Base{})));
      for (const std::string& source : step.sources) require(!('/' + source + '/').contains("/../"));
    }
  }
}

}  // namespace sandboxd
