// Children that are not nodes become text, so no name is ever read as HTML.
export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}
