//! One module for each command, or family of commands.

mod apply;
mod changes;
mod declarations;
mod dlq;
mod exec;
mod follow;
mod history;
mod logs;
mod migrate;
mod operate;
mod plan;
mod resource;
mod serve;
mod status;
mod takeover;
mod up;
mod why;
mod worker;

use anyhow::Result;

use crate::args::{Cli, Command};
use crate::exit::Exit;
use crate::output;
use crate::settings::Settings;

pub(crate) async fn dispatch(cli: Cli) -> Result<Exit> {
    let settings = &Settings::new(cli.global, cli.rosa, &cli.command)?;
    match cli.command {
        Command::Up(args) => up::up(settings, args).await,
        Command::Init => worker::init(settings).await,
        Command::Migrate(args) => migrate::migrate(settings, args).await,
        Command::Validate { dir } => declarations::validate(settings, &dir),
        Command::Render(args) => declarations::render(settings, args).await,
        Command::Graph { dir, glob } => declarations::graph(settings, &dir, glob),
        Command::Follow(args) => follow::follow(settings, args).await,
        Command::Plan(args) => plan::plan(settings, args).await,
        Command::Apply(args) => apply::apply(settings, args).await,
        Command::Worker(args) => worker::worker(settings, args).await,
        Command::Status(args) => status::status(settings, args).await,
        Command::Wait { glob, timeout } => status::wait(settings, glob, timeout).await,
        Command::Why { path } => why::why(settings, path).await,
        Command::History { glob, since, limit } => {
            history::history(settings, glob, since, limit).await
        }
        Command::Logs {
            path,
            run,
            follow: false,
        } => logs::stored(settings, &path, run).await,
        Command::Logs {
            path,
            run,
            follow: true,
        } => logs::follow(settings, &path, run).await,
        Command::Cancel(args) => operate::cancel(settings, args).await,
        Command::Exec(args) => exec::exec(settings, args).await,
        Command::Outputs { path, show_secrets } => {
            resource::outputs(settings, &path, show_secrets).await
        }
        Command::Request(args) => operate::request(settings, args).await,
        Command::Pause { glob, reason } => operate::pauses::pause(settings, glob, reason).await,
        Command::Resume(args) => operate::pauses::resume(settings, args).await,
        Command::Forget(args) => operate::forget(settings, args).await,
        Command::Recover { host } => operate::recover(settings, &host).await,
        Command::Approve { path, plan, reason } => {
            operate::consent(settings, &path, Some(&plan), reason).await
        }
        Command::Unlock { path, reason } => operate::consent(settings, &path, None, reason).await,
        Command::RunTerraform => trimtab_terraform::run_terraform()
            .await
            .map(|()| Exit::Success)
            .map_err(anyhow::Error::msg),
        Command::Dlq(command) => dlq::dlq(settings, command).await,
        Command::Adopt { dir, only, dry_run } => {
            takeover::adopt(settings, &dir, only, dry_run).await
        }
        Command::Release { glob } => takeover::release(settings, &glob).await,
        Command::Serve(args) => serve::serve(settings, args).await,
        Command::WriteOutputs => Ok(trimtab_worker::write_outputs()
            .await
            .map(|()| Exit::Success)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut crate::args::command_line(),
                "trimtab",
                &mut script,
            );
            output::raw(&script);
            Ok(Exit::Success)
        }
    }
}
