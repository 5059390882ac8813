import { signIn, tokenIn } from "../api/session";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";

export function SignIn({ refused }: { refused: boolean }) {
  return (
    <Dialog title="Sign in to Anabranch">
      <form
        className="short-form sign-in"
        action={(form) => signIn(tokenIn(String(form.get("token"))))}
      >
        {refused && (
          <p role="alert">
            The server does not take that token. If it was restarted, it has printed a new link.
          </p>
        )}
        <p className="muted">
          Open the link that <code>anabranch serve</code> printed, or paste it here. If the server
          has <code>ANABRANCH_TOKEN</code>, paste that.
        </p>
        <label>
          Link or token
          <input className="input" name="token" type="password" pattern="[ -~]+" required />
        </label>
        <footer>
          <Button look="primary" type="submit">
            Sign in
          </Button>
        </footer>
      </form>
    </Dialog>
  );
}
