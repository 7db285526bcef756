// OpenCode gives its terminal plugins its own copy of this package.
declare module "solid-js" {
  export function createEffect(effect: () => void): void;
}
