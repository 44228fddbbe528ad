/**
 * Returns the first element of `parent` that matches `selector`. Throws unless it exists and is a `type`.
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function findElement(parent, selector, type) {
  const element = parent.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`This page has no ${selector}. Reload it.`);
  return element;
}
