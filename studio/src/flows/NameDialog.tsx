import { useMutation } from "@tanstack/react-query";
import type { Schemas } from "../api/client";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { createDocument } from "./documents";

type Props = {
  title: string;
  name?: string;
  /** What the new file starts as a copy of. */
  original?: Omit<Schemas["NewDocument"], "name">;
  onMade: (made: Schemas["OpenedDocument"]) => void;
  onClose: () => void;
};

/** Asks for a name, and makes a file for a flow of that name. */
export function NameDialog({ title, name, original, onMade, onClose }: Props) {
  const making = useMutation({ mutationFn: createDocument, onSuccess: onMade });
  return (
    <Dialog title={title} onClose={onClose}>
      <form
        className="short-form"
        onSubmit={(event) => {
          event.preventDefault();
          making.mutate({
            name: String(new FormData(event.currentTarget).get("name")).trim(),
            ...original,
          });
        }}
      >
        <label>
          Name
          <input
            className="input"
            name="name"
            defaultValue={name}
            required
            autoComplete="off"
            aria-invalid={making.isError}
          />
        </label>
        {making.error ? (
          <p role="alert">{making.error.message}</p>
        ) : (
          <p className="muted">It becomes a YAML file of this name in the project's folder.</p>
        )}
        <footer>
          <Button onClick={onClose}>Cancel</Button>
          <Button look="primary" type="submit" disabled={making.isPending}>
            Create
          </Button>
        </footer>
      </form>
    </Dialog>
  );
}
