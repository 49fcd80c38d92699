// sbx mcp.

#include "commands/cli/command_line.h"
#include "commands/mcp/server.h"

namespace sandboxd::cli {

void CommandLine::add_mcp() {
  const auto options = std::make_shared<mcp::Options>();
  CLI::App* command =
      add(app_, "mcp", "Give an MCP client a sandbox, over stdin and stdout",
          {"sbx mcp --policy data --share-dir ~/from-sandbox", "sbx mcp --limit memory_mib=2048 job.json"},
          [this, options] { return mcp::serve(daemon_, session_.job, *options); });
  command->add_option("FILE", session_.job.words, "A job file without code or argv")
      ->type_name("")
      ->expected(0, 1);
  add_policy_options(*command, session_.job);
  add_session_options(*command, session_.job);
  command->add_option("--max-output", options->text_bytes, "How much of a call's output the model gets")
      ->type_name("BYTES")
      ->check(CLI::Range(100, 1'000'000))
      ->capture_default_str();
  command
      ->add_option("--undo", options->undo_calls, "How many calls can be undone, if the policy has snapshots")
      ->type_name("N")
      ->check(CLI::Range(0, 100))
      ->capture_default_str();
  CLI::Option* share_dir =
      command->add_option("--share-dir", options->share_dir, "Save the files that the model hands you here")
          ->type_name("DIR");
  command->add_option("--share-mib", options->share_mib, "How much is saved there in all")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000))
      ->needs(share_dir)
      ->capture_default_str();
  add_daemon_options(*command, true);
}

}  // namespace sandboxd::cli
