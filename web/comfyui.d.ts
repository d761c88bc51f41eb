// As much of ComfyUI's page as the scripts use, for the type check.

declare module "*/scripts/app.js" {
  export const app: any;
}

declare module "*/scripts/api.js" {
  export const api: {
    apiURL(route: string): string;
    fetchApi(route: string, options?: RequestInit): Promise<Response>;
    queuePrompt(place: number, job: { output: object; workflow: object }): Promise<{ prompt_id: string }>;
    addEventListener(type: string, listener: (event: CustomEvent) => void): void;
  };
}

declare const LGraphNode: any;
declare const LiteGraph: { registered_node_types: Record<string, unknown>; createNode(type: string, title: string): any };

interface ComfyWidget {
  name: string;
  value: any;
  options: Record<string, any>;
  node?: ComfyNode;
  element?: HTMLElement;
  serialize?: boolean;
  callback?(...args: unknown[]): void;
  beforeQueued?(): unknown;
  serializeValue?(): unknown;
}

interface ComfyGraph {
  nodes: ComfyNode[];
  links: Map<number, unknown>;
}

interface ComfyNode {
  id: number | string;
  type: string;
  comfyClass?: string;
  mode: number;
  subgraph?: ComfyGraph;
  widgets?: ComfyWidget[];
  inputs?: { name: string }[];
  title: string;
  properties?: Record<string, unknown>;
  isInputConnected(slot: number): boolean;
  imgs?: HTMLImageElement[];
  addDOMWidget(name: string, type: string, element: HTMLElement, options: object): ComfyWidget;
  setSize(size: number[]): void;
  setDirtyCanvas(foreground: boolean): void;
  removeWidget(widget: ComfyWidget): void;
  onExecuted?(output: object): void;
  onWidgetChanged?(name: string, value: unknown, before: unknown, widget: ComfyWidget): void;
}
