// The workflow on show, and when another takes its place.
import { app } from "../../scripts/app.js";

export const activeWorkflow = () => app.extensionManager.workflow.activeWorkflow;

/**
 * No hook of an extension is called in every case: old frontends call none for an API graph, and new ones none
 * for a change of tabs. This also follows an undo, which opens the same workflow again.
 * @param {() => unknown} listener
 */
export function onWorkflowOpened(listener) {
  app.extensionManager.workflow.$onAction((/** @type {{ name: string, after: Function }} */ { name, after }) => {
    if (name === "openWorkflow") after(() => setTimeout(listener));
  });
}
