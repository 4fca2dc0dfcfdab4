for (const form of document.querySelectorAll("form[data-meanwhile]")) {
  const button = form.querySelector("button");
  const title = button.textContent;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    Object.assign(button, { disabled: true, textContent: form.dataset.meanwhile });
    // The last verdict may still be on its way.
    await window.storing;
    form.submit();
  });
  addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: title }));
}
