// The player with the controls for a phrase, which is whatever it loops. A take that is not kept plays from its clip.
customElements.define("melisma-compare", class extends Player {
  connectedCallback() {
    this.addEventListener("change", ({ target }) => {
      if (target.matches(".phrases") && target.value) this.loopOver(...target.value.split(" "));
    });
    this.onclick = ({ target }) => target.dataset.action && this.ask(target.dataset.action);
    super.connectedCallback();
  }

  // Of the result that was last chosen, so that the source can be heard in between.
  get panel() {
    if (this.chosen.dataset.track) this.shownResult = this.chosen.dataset.roll;
    return this.querySelector(`.phrase[data-roll="${this.shownResult}"]`);
  }

  get span() { return this.passage && [this.passage.from, this.passage.to].map((time) => time.toFixed(1)).join(" "); }

  get take() { return this.panel?.querySelector(`.takes[data-span="${this.span}"] :checked`); }

  get sound() {
    const { dataset } = this.take ?? {}, clip = dataset && !("kept" in dataset) && dataset[this.chosen.dataset.track];
    return clip ? { address: clip, start: Number(dataset.start) } : super.sound;
  }

  ask(action) {
    const fields = action === "retake" ? [...this.panel.querySelectorAll(".retake [name]")] : [];
    if (!fields.every((field) => field.reportValidity())) return;
    const [start, stop] = this.span?.split(" ").map(Number) ?? [], take = this.take?.value;
    const wish = { action, song: this.dataset.song, result: this.shownResult, start, stop, take };
    sendWish(this, { ...wish, ...Object.fromEntries(fields.map((field) => [field.name, field.value])) });
  }

  refocus(part) { super.refocus(part && !part.disabled ? part : this.take ?? this.panel?.querySelector(".phrases")); }

  draw() {
    super.draw();
    const { panel, span, take } = this, state = [this.shownResult, span, take?.value].join();
    if (state === this.drawn) return;
    this.drawn = state;
    for (const each of this.querySelectorAll(".phrase")) each.hidden = each !== panel;
    const list = panel?.querySelector(".phrases");
    if (!list) return;
    list.value = [...list.options].some((option) => option.value === span) ? span : "";
    panel.querySelector(".retake").hidden = !span;
    for (const takes of panel.querySelectorAll(".takes")) takes.hidden = takes.dataset.span !== span;
    if (take) take.closest(".takes").querySelector("[data-action=keep]").disabled = "kept" in take.dataset;
  }
});
