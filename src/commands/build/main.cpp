// sbx build, which sbx hands over with its arguments.

#include <csignal>

#include "commands/build/builder.h"
#include "commands/common/daemon_options.h"
#include "commands/common/terminal.h"

namespace sandboxd::build {
namespace {

constexpr int kUsageError = 2;
constexpr int kInterrupted = 128 + SIGINT;

CLI::App* add_build(CLI::App& app, BuildOptions& options) {
  CLI::App* command = app.add_subcommand("build", "Run a Dockerfile's steps in cells, and save a snapshot");
  command->footer(
      "Examples:\n  sbx build . --name app --network deb.debian.org\n"
      "  sbx build task -f task/Dockerfile.dev --name task --base ubuntu:24.04=debian --skip-metadata\n\n"
      "The snapshot's id goes to stdout, and the steps and their output to stderr.\n"
      "Exit code: 0 if it was built; 130 if cancelled; otherwise 1.");
  const auto add_list = [&](const char* name, std::vector<std::string>& values, const char* type,
                            const std::string& help) {
    command->add_option(name, values, help + "; may be repeated")->type_name(type)->allow_extra_args(false);
  };
  command->add_option("DIR", options.folder, "The context, which COPY and ADD read")
      ->type_name("")
      ->required();
  command->add_option("-f,--file", options.dockerfile, "In place of DIR/Dockerfile; or - for stdin")
      ->type_name("FILE");
  command->add_option("--name", options.name, "What to call the snapshot")->type_name("NAME")->required();
  command->add_option("--policy", options.policy, "The policy to run the steps under")
      ->type_name("NAME")
      ->capture_default_str();
  add_list("--network", options.network, "HOST[:PORT]", "What RUN may reach; a host alone means 80 and 443");
  add_list("--base", options.bases, "REFERENCE=LOCAL", "A local image or snapshot for one that FROM names");
  add_list("--build-arg", options.arguments, "NAME=VALUE", "The value of an ARG");
  add_list("--limit", options.limits, "NAME=N", "A limit for each step, such as memory_mib=4096");
  command->add_option("--target", options.target, "Build this stage, and not the last")->type_name("STAGE");
  command->add_flag("--no-cache", options.ignores_cache, "Run every step again");
  command->add_flag("--skip-metadata", options.skips_metadata,
                    "Skip LABEL, MAINTAINER, EXPOSE, VOLUME, STOPSIGNAL and HEALTHCHECK");
  command->add_flag("--json", options.json, "Print the snapshot's id and settings as JSON");
  return command;
}

int run_command(int argc, char** argv) {
  cli::DaemonOptions daemon;
  BuildOptions options;
  CLI::App app("", "sbx");
  try {
    app.require_subcommand(1);
    cli::add_daemon_options(*add_build(app, options), daemon, true);
    app.parse(argc, argv);
    const Result<> done = build(daemon, options);
    if (done) return 0;
    cli::complain(done.error().message);
    return done.error().code == EINTR ? kInterrupted : 1;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  } catch (const std::exception& error) {
    cli::complain(error.what());
    return 1;
  }
}

}  // namespace
}  // namespace sandboxd::build

int main(int argc, char** argv) { return sandboxd::build::run_command(argc, argv); }
