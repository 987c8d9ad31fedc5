// Starts `logosc lsp` for LOGOS files.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const settings = workspace.getConfiguration("logos");
  const server = { command: settings.get("path"), args: ["lsp", ...settings.get("arguments")] };
  client = new LanguageClient("logos", "LOGOS", server, {
    documentSelector: [{ language: "logos" }],
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.lg") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
